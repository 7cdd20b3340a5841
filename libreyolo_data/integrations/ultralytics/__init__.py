"""Feeding Ultralytics through its `trainer=` argument. Its classes are subclassed and called, and never patched."""

from .entry import UltralyticsTrainer

__all__ = ["UltralyticsTrainer"]
