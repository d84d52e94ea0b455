"""Which agents can be started, and how."""
