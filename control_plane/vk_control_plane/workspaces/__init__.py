"""Worktrees, and everything else that is done with git."""
