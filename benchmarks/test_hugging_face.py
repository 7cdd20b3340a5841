"""Loading from parquet files. Neither Datumaro nor supervision reads them, so the peer is our own folder."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import libreyolo_data as lyd

from .contenders import ours
from .race import race


def as_parquet(source, root):
    """Write a detect dataset as Hugging Face does, in compressed row groups of 100, and return its keys."""
    arrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    dataset = lyd.load(source)
    rows = []
    for number, file in enumerate(dataset.files):
        _, target = dataset[number]
        objects = {"bbox": np.asarray(target["boxes"]).tolist(), "category": target["labels"].tolist()}
        rows.append(
            {"image": {"bytes": Path(file).read_bytes(), "path": Path(file).name}, "objects": objects}
        )
    parquet.write_table(arrow.Table.from_pylist(rows), root / "train.parquet", row_group_size=100)
    return {"path": str(root), "format": "parquet", "train": "train.parquet", "box_format": "xyxy"}


def test_parquet_against_files(benchmark, data, tmp_path, monkeypatch):
    monkeypatch.setenv("LIBREYOLO_DATA_CACHE", str(tmp_path / "cache"))
    keys = as_parquet(data("coco128"), tmp_path)
    field = race(benchmark, partial(ours, keys), files=partial(ours, data("coco128")))
    assert field["ours"].rate >= 0.9 * field["files"].rate
