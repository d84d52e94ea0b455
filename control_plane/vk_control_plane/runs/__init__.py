"""Runs: launching an agent on a task, following it, and recording how it ended."""
