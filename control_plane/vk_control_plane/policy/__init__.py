"""Whether an action goes ahead, waits for a person, or is refused."""
