"""The fast path. Worker processes import this package, so it must not import torch itself."""
