"""Scoring predictions by COCO's rules: map them back to their image, collect them, match them and average."""

from .evaluator import Evaluator

__all__ = ["Evaluator"]
