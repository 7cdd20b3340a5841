"""The user's own steps, which the workers run on each finished sample. Nothing here imports torch."""
