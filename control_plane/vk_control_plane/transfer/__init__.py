"""A whole board, in or out."""
