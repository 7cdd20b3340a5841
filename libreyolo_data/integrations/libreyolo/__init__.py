"""Feeding `LibreYOLO.train()`. This is the one place that wraps another package."""

from .ticket import Feed, feed

__all__ = ["Feed", "feed"]
