"""The splits to score, written out as we read them, in a layout that a trainer's validators cannot misread.

The copy has no training images, so a run that is resumed without its feed stops, and does not go on with
the trainer's own loader.
"""

from .folder import export_validation, write_empty_copy
from .rules import LIBREYOLO, ULTRALYTICS, CopyRules

__all__ = ["LIBREYOLO", "ULTRALYTICS", "CopyRules", "export_validation", "write_empty_copy"]
