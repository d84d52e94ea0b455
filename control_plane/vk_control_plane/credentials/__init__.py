"""Secrets that tool servers need: where they come from, and leases on them. No value is ever stored here."""
