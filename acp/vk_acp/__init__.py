"""The place for the editor-facing ACP surface. It has no code yet."""
