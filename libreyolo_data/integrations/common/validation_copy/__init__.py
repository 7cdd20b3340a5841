"""The splits to score, written out as we read them, in a layout that a trainer's validators cannot misread.

The copy has no training images, so a run that is resumed without its feed stops, and does not go on with
the trainer's own loader.
"""

from .folder import export_validation, rows_by_name, write_empty_copy
from .rules import LIBREYOLO, TRAINED_ON, ULTRALYTICS, CopyRules
from .writing import copied_index

__all__ = [
    "LIBREYOLO",
    "TRAINED_ON",
    "ULTRALYTICS",
    "CopyRules",
    "copied_index",
    "export_validation",
    "rows_by_name",
    "write_empty_copy",
]
