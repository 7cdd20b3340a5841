"""Finding a dataset's label files, and pairing them with its images."""
