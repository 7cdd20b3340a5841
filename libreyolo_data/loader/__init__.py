"""The `Loader`, which ties the fast path together, and the workers that it runs."""

from .loader import Loader
from .samplers import RepeatFactorSampler

__all__ = ["Loader", "RepeatFactorSampler"]
