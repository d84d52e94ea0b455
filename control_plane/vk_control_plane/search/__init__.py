"""Full-text search, over an index that follows the journal."""
