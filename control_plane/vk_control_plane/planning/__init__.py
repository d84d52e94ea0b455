"""Organising the work: projects and sprints, the parts of a task, templates, and who takes what next."""
