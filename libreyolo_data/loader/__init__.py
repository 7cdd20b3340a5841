"""Epoch order, the decode window, and the `Loader` that ties the fast path together."""

from .loader import Loader

__all__ = ["Loader"]
