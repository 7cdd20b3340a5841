"""Writing new splits of a dataset as lists and a YAML. No image is copied."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from .curate.classes import merge_indexes
from .curate.split import assign
from .errors import ConfigError
from .formats import format_name, open_index, prepare, richest_task
from .formats.settle import OnError
from .formats.skeleton import skeleton_keys
from .storage import staged


def write_splits(
    sources: Sequence[str | os.PathLike[str]],
    destination: str | os.PathLike[str],
    *,
    val: float = 0.2,
    test: float = 0.0,
    seed: int = 0,
    group: str = "variants",
    stratify: bool = False,
    task: str | None = None,
    on_error: OnError = "raise",
) -> dict[str, int]:
    """Pool the splits of `sources`, share them out anew into the new folder, and return each split's size.

    An existing test split stays the test split, unless `test` asks for a new one.
    """
    configs = [prepare(source, None) for source in sources]
    task = task or richest_task(configs[0])
    parts = [
        (config, split)
        for config in configs
        for split in config.present_splits
        if split != "trainval" or len(config.splits) == 1
    ]
    indexes = [open_index(config, task, split, on_error=on_error) for config, split in parts]
    is_held = np.repeat(
        [split == "test" and not test and len(config.splits) > 1 for config, split in parts],
        list(map(len, indexes)),
    )
    whole = merge_indexes(indexes)
    names = np.array(whole.images.names, object)
    held = set(names[is_held])
    pool = np.array(
        list({name: row for row, name in enumerate(names) if name not in held}.values()), np.int64
    )
    rows = assign(
        whole.take(pool), {"train": 1 - val - test, "val": val, "test": test}, seed, group, stratify
    )
    lists = {split: names[pool[chosen]].tolist() for split, chosen in rows.items()} | (
        {"test": sorted(held)} if held else {}
    )
    if odd := [name for name in names if name != name.strip() or "\n" in name or "\r" in name]:
        raise ConfigError(f"{odd[0]!r} cannot be written as one line of a list. Rename it.")

    root, schema = Path(destination).expanduser().absolute(), whole.schema
    keys: dict[str, Any] = {
        "task": task,
        **{split: f"{split}.txt" for split in lists},
        "nc": len(schema.names),
        "names": list(schema.names),
    }
    # Text labels follow from an image's path, so plain lists do, which other tools read too.
    is_plain = (
        len(configs) == 1
        and format_name(configs[0]) in ("yolo", "darknet")
        and schema.shape in ("box", "outline", "corners")
        and "sources" not in configs[0].keys
    )
    if is_plain:
        keys |= {key: configs[0].keys[key] for key in ("format",) if key in configs[0].keys}
        keys |= skeleton_keys(schema.skeleton) if schema.skeleton else {}
        keys |= (
            {"kpt_shape": list(configs[0].get("kpt_shape", list[int]))}
            if "kpt_shape" in configs[0].keys
            else {}
        )
    else:
        keys["sources"] = [
            {"source": str(config.source), "splits": [split for own, split in parts if own is config]}
            for config in configs
        ]
    with staged(root) as stage:
        for split, listed in lists.items():
            is_inside = is_plain and root.is_relative_to(
                configs[0].root
            )  # then the dataset can be moved whole
            lines = (f"./{os.path.relpath(name, root)}" if is_inside else name for name in listed)
            (stage / f"{split}.txt").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        (stage / "data.yaml").write_text(
            yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, default_flow_style=None),
            encoding="utf-8",
        )
    return {split: len(listed) for split, listed in lists.items()}
