"""A loader's place in its run, and how trainers set it."""
