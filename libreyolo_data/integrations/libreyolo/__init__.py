"""Feeding `LibreYOLO.train()`. This is the one place that wraps another package."""
