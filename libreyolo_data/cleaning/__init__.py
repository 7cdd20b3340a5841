"""Writing a corrected copy of a dataset. It finds faults as the doctor does, and writes as `convert` does."""
