"""A board as files: Veritas Kanban's, and those that `vk export` writes in the same layout."""
