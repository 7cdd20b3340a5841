"""The keys of a dataset YAML, and telling a misspelled one from another tool's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..io.option_names import nearest_name
from ..structures.object_kinds import KIND_OF_TASK

_MAP_KINDS = ("mask", "target", "depth", "normal", "edge")
# Keys whose absence would change the samples or their labels.
_CHECKED = (
    "path",
    "train",
    "val",
    "test",
    "names",
    "nc",
    "task",
    "format",
    "annotations",
    "kpt_shape",
    "kpt_names",
    "keypoints",
    "flip_idx",
    "skeleton",
    "oks_sigmas",
    "masks_dir",
    "panoptic_dir",
    "ignore_index",
    "label_mapping",
    "reduce_zero_label",
    "input_dir",
    "target_dir",
    "mask_dir",
    "scale",
    "depths_dir",
    "depth_scale",
    "depth_mask_suffix",
    "normals_dir",
    "normals_frame",
    "normals_8bit",
    "edges_dir",
    "edge_extension",
    "edge_invert",
    "pixel_range",
    "channels",
    "voc_origin",
    "label_map",
    "label_offset",
    "swap_rb",
    "ignore_keys",
    "ignore_classes",
    "unlabelled",
    "unlabelled_regions",
    "image_stem_suffix",
    *(f"{kind}_stem_suffix" for kind in _MAP_KINDS),
    *(f"{task}_annotations" for task in KIND_OF_TASK),
)
KEYS_OF_MAPS = (  # that say what a target's values mean
    "label_mapping",
    "ignore_index",
    "reduce_zero_label",
    "scale",
    "depth_scale",
    "normals_frame",
    "normals_8bit",
    "edge_invert",
)
# Keys that stand in for a checked one.
_SYNONYMS = {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
    "sigmas": "oks_sigmas",
    "kpt_oks_sigmas": "oks_sigmas",
    "targets_dir": "target_dir",
    **{f"{kind}_stem_suffixes": f"{kind}_stem_suffix" for kind in _MAP_KINDS},
}
# Our other keys, and words near ours that have a meaning of their own in other tools' files.
_UNCHECKED = (
    "mapped_with",
    "trainval",
    "minival",
    "download",
    "fallback",
    "slice",
    "sources",
    "version",
    "image_dir",
    "image_url",
    "first_annotated",
    "box_format",
    "image_key",
    "choices_key",
    "keep_annotation",
    "patch",
    "paths",
    "tasks",
    "formats",
    "scales",
    "scaler",
    "trainer",
    "num_keypoints",
    "max_depth",
    *(f"{split}_annotations" for split in ("train", "val", "valid", "test")),
)
# Ours in other words, which the spelling alone would not show.
_REWORDED = {
    "flip_indices": "flip_idx",
    "flip_indexes": "flip_idx",
    "keypoint_shape": "kpt_shape",
    "keypoints_shape": "kpt_shape",
    "ignore_label": "ignore_index",
    "ignore_idx": "ignore_index",
    "exclude_classes": "ignore_classes",
}
_LEAST_LIKENESS = 0.8
_MOST_EXTRA_LETTERS = 2


class NearMiss(NamedTuple):
    """A key that is probably misspelled."""

    written: str
    meant: str


def near_miss(keys: Mapping[str, Any]) -> NearMiss | None:
    """Return a key that nothing reads and the absent key of ours that it is nearly, if there is such a pair."""
    present = {_SYNONYMS.get(key, key) for key in keys}
    for key, value in keys.items():
        if key in _CHECKED or key in _SYNONYMS or key in _UNCHECKED:
            continue
        if key == "name" and not isinstance(value, list | dict):  # the dataset's own
            continue
        meant = _REWORDED.get(key) or _nearest(key)
        if meant and meant not in present:
            return NearMiss(key, meant)
    return None


def without_credits(keys: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `keys`, less a `sources` that says where the images came from and is not the one `split` writes."""
    sources = keys.get("sources")
    entries = sources if isinstance(sources, list) else [sources]
    for entry in entries:
        if isinstance(entry, dict) and ("source" in entry or "splits" in entry):
            return keys
    return {key: value for key, value in keys.items() if key != "sources"}


def _nearest(key: str) -> str | None:
    """Return the checked key that `key` is a misspelling of, if any."""
    # A prefix, or a whole word more, makes another key: `in_channels`, `val_scale`, `train_list`.
    candidates = []
    for ours in (*_CHECKED, *_SYNONYMS):
        starts_alike = ours[0] == key[:1].lower()
        if starts_alike and abs(len(ours) - len(key)) <= _MOST_EXTRA_LETTERS:
            candidates.append(ours)
    if not candidates:
        return None
    nearest = nearest_name(key, candidates, _LEAST_LIKENESS)
    if nearest is None:
        return None
    return _SYNONYMS.get(nearest, nearest)
