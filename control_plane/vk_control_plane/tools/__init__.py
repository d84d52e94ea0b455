"""Tool servers: their definitions, what they offer, and the catalog that a run is given."""
