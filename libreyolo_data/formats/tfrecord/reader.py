"""TFRecords, read without TensorFlow. The index holds where each image lies, and never its bytes.

Recognising the format takes only file names. What parses records imports protobuf, and is imported when needed.
"""

import itertools

from ...config import Config, splits_by_name
from ...errors import ConfigError
from ...io.listing import Listing
from ...io.locations import Location, relative
from ...structures.index import Index
from ..common.record_names import is_record_file
from .shards import find_record_files, without_shard_number

TASKS = ("detect", "segment", "pose", "semantic")
_RECORDS_TO_INFER_FROM = 200


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a TFRecord file, which stands for all shards of its set, or a folder that holds some."""
    is_file = listing.store.is_file(path)
    if is_file:
        root = path.parent
        files = [str(path)] if is_record_file(path.name) else []
    else:
        root = path
        files = find_record_files(str(path), listing.forgiving())
    if not files:
        return None

    names = [relative(file, root) for file in files]
    splits = splits_by_name(names)
    in_no_split = sorted(set(names).difference(*splits.values()))
    is_one_set = len({without_shard_number(name) for name in names}) == 1
    if in_no_split and not is_one_set:
        raise ConfigError(
            f"{path}: cannot tell which split {in_no_split[0]} is. Pass one file, or list them in a YAML."
        )
    if not splits:
        splits = {"train": names}
    return Config(path, root, {"format": "tfrecord", **splits}, listing, any_split=is_file)


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the first records fit."""
    from .scanning import scan_split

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
