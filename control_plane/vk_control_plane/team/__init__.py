"""What agents and people tell each other: comments, memory, chat, notifications, and who is at work."""
