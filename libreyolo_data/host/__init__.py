"""Building batches on the host. Nothing here imports torch, so a worker process is small and starts quickly."""
