"""What has happened on the board, and how it stands."""
