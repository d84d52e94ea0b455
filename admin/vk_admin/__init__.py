"""The place for the HTTP surface. It has no code yet."""
