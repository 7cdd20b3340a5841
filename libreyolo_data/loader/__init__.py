"""Epoch order, the decode window, and the `Loader` that ties the fast path together."""

from .loader import Loader
from .samplers import RepeatFactorSampler

__all__ = ["Loader", "RepeatFactorSampler"]
