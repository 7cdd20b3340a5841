"""Which splits go into the validation copy that a trainer's checkpoints name."""

import logging
from pathlib import Path

from ...errors import DataError
from ...structures.index import Schema
from .splits import Splits
from .validation_copy import CopyRules, export_validation


def export_held_out(splits: Splits, schema: Schema, rules: CopyRules, logger: logging.Logger) -> Path:
    """Return a copy of the val split. It has the test split too, if that can be scored."""
    val = splits.held_out(schema.task, "val", rules.reads_json)
    try:
        test = splits.held_out(schema.task, "test", rules.reads_json)
        if test is not None:
            is_unlabelled = schema.kind.has_labels and len(test.index.objects.values) == 0
            if not is_unlabelled:
                return export_validation(val, schema, test, rules)
    except DataError as error:
        # Training does not need it, and test splits often come without labels or images.
        logger.info("libreyolo-data keeps no copy of the test split: %s", error)
    return export_validation(val, schema, rules=rules)
