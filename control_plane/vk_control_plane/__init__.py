"""All of the daemon's state and logic, one subpackage per subject."""
