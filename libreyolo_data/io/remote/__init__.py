"""Files in buckets and on web servers."""
