"""The names of TFRecord files, which tell the format of a YAML before any of that format's code is imported."""

import re

from .label_sources import LabelSource

_NAME = re.compile(r"\.(tfrecords?|tfrec|record)(-\d+-of-\d+)?(\.(gz|gzip|zlib|z))?$", re.IGNORECASE)


def is_record_file(name: str) -> bool:
    """Whether a file is named like a TFRecord."""
    return bool(_NAME.search(name))


RECORD_FILES = LabelSource("tfrecord", is_record_file, lambda path, store: True, is_sharded=True)
