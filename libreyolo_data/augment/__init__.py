"""Augmentation: a recipe says what to do, a plan holds the draws, and both pixels and labels follow the plan."""

from .recipe import Augment

__all__ = ["Augment"]
