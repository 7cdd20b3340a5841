"""The doctor beside LibreYOLO's, on 20,000 images whose bytes all differ."""

import subprocess
import sys
import time
from functools import partial

import pytest

from .contenders import doctor
from .data import real
from .race import race


@pytest.mark.parametrize(("fast", "target"), [(True, 5), (False, 2)])
def test_against_libreyolo(benchmark, data, fast, target):
    large, small = data("doctor-20000"), data("doctor-2000")
    peers = {
        "libreyolo": partial(doctor, "libreyolo", large, fast),
        "ours, a tenth": partial(doctor, "libreyolo_data", small, fast),
    }
    field = race(benchmark, partial(doctor, "libreyolo_data", large, fast), **peers)
    assert field["ours"].rate >= target * field["libreyolo"].rate
    assert field["ours"].rate >= field["ours, a tenth"].rate / 1.2


@pytest.mark.parametrize("arguments", [["--help"], ["doctor", "coco8", "fast"]], ids=["help", "coco8"])
def test_it_answers_within_a_second(benchmark, arguments):
    def seconds():
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "libreyolo_data.cli", *arguments],
            cwd=real("coco8"),
            check=True,
            capture_output=True,
        )
        return time.perf_counter() - start

    benchmark.extra_info["ours"] = {"seconds": round(took := benchmark.pedantic(seconds, warmup_rounds=1), 2)}
    assert took < 1
