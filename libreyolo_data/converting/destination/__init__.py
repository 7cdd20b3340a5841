"""Where a dataset may be written, what it may replace, and linking to its source's images."""
