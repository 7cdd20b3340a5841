"""Which splits go into the validation copy that LibreYOLO's checkpoints name."""

from pathlib import Path

from ...errors import DataError
from ...structures.index import Schema
from ..common.splits import Splits
from ..common.validation_copy import export_validation
from .setup import logger


def export_held_out(splits: Splits, schema: Schema) -> Path:
    """Return a copy of the val split. It has the test split too, if that can be scored."""
    val = splits.held_out(schema.task, "val")
    try:
        test = splits.held_out(schema.task, "test")
        if test is not None:
            is_unlabelled = schema.kind.has_labels and len(test.index.objects.values) == 0
            if not is_unlabelled:
                return export_validation(val, schema, test)
    except DataError as error:
        # Training does not need it, and test splits often come without labels or images.
        logger.info("libreyolo-data keeps no copy of the test split: %s", error)
    return export_validation(val, schema)
