"""Feeding `LibreYOLO.train()`. This is the one place that wraps another package."""

from .feeds import Feed, feed

__all__ = ["Feed", "feed"]
