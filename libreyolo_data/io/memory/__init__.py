"""How much memory a job may use, and the page cache's part in reading."""
