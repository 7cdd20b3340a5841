"""TFRecords, read without TensorFlow. The index holds where each image lies, and never its bytes.

Recognising the format takes only file names. What parses records imports protobuf, and is imported when needed.
"""

import itertools

from ...config import Config, splits_by_name
from ...errors import ConfigError
from ...io.listing import Listing
from ...io.locations import Location, relative
from ...structures.index import Index
from ..finding.label_sources import RECORD_FILES, set_name

TASKS = ("detect", "segment", "pose", "semantic")
_RECORDS_TO_INFER_FROM = 200


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a TFRecord file, which stands for all shards of its set, or a folder that holds some."""
    config = RECORD_FILES.recognise(path, listing)
    if config is None or config.any_split:
        return config
    names = [relative(file, path) for file in RECORD_FILES.below(path, listing)]
    in_no_split = sorted(set(names).difference(*splits_by_name(names).values()))
    if in_no_split and len(set(map(set_name, names))) > 1:
        raise ConfigError(
            f"{path}: cannot tell which split {in_no_split[0]} is. Pass one file, or list them in a YAML."
        )
    return config


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the first records fit."""
    from .examples import scan_split

    first_scanned = itertools.islice(scan_split(config, split), _RECORDS_TO_INFER_FROM)
    records = [scanned.record for scanned in first_scanned if scanned.record is not None]
    fits = {
        "detect": any(len(record.boxes) for record in records),
        "segment": any(record.masks or record.rles for record in records),
        "pose": any(record.keypoints for record in records),
        "semantic": any(record.class_mask.length for record in records),
    }
    return [task for task in fits if fits[task]]


def read(config: Config, split: str, task: str) -> Index:
    """Read one split, checking every checksum."""
    from .indexing import build_index

    return build_index(config, split, task)
