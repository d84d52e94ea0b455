"""What an operation is, who may call one, and the one place where they are invoked."""
