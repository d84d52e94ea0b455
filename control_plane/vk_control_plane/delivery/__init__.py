"""What happens to a task's work after its run: the diff, the merge and the clean-up."""
