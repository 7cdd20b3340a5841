"""Explaining a score, and finding wrong labels with a model's predictions."""
