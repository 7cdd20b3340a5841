"""What a dataset is in memory: flat columns, the geometry of each kind of target, and the index."""
