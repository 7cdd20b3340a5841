"""Making a dataset of a million records."""

import time

import pytest

import libreyolo_data as lyd

COUNT = 1_000_000
FIELDS = {
    "detect": {"boxes": [[10, 20, 300, 400]] * 7, "labels": ["cone"] * 7},
    "segment": {"polygons": [[10, 20, 300, 20, 300, 400, 10, 400]], "labels": ["cone"]},
    "pose": {"boxes": [[10, 20, 300, 400]], "keypoints": [[[30, 40, 2]] * 17], "labels": ["person"]},
    "obb": {"xywhr": [[200, 200, 80, 40, 0.3]], "labels": ["ship"]},
    "classify": {"label": "cone"},
    "depth": {"depth": "depth.png"},
}


@pytest.mark.parametrize("task", FIELDS)
def test_a_million_records_take_under_ten_seconds(benchmark, task):
    from_records = lyd.from_records  # this imports torch
    records = ({"image": f"images/{number}.jpg", **FIELDS[task]} for number in range(COUNT))
    start = time.perf_counter()
    dataset = benchmark.pedantic(from_records, (records, task), rounds=1)
    seconds = time.perf_counter() - start
    benchmark.extra_info["ours"] = {"seconds": round(seconds, 1)}
    assert len(dataset) == COUNT
    assert seconds < 10
