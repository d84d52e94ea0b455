"""Tasks, the lists that they are filed under, and what is said about them."""
