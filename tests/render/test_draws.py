"""A plan holds every draw, so rendering it is a pure function."""

from pathlib import Path

import numpy as np

import libreyolo_data as lyd
from libreyolo_data import render
from libreyolo_data.augment.picks import CUT, draw_picks
from libreyolo_data.augment.randaugment import OPERATION_NAMES, draw_operations
from libreyolo_data.render.randaugment import OPERATIONS


def test_rendering_draws_nothing():
    files = list(Path(render.__file__).parent.glob("*.py"))
    assert files
    assert [file.name for file in files if "np.random" in file.read_text()] == []


def test_every_operation_that_can_be_drawn_can_be_applied():
    assert set(OPERATION_NAMES) == set(OPERATIONS)


def test_every_canvas_but_a_cut_out_gets_its_operations():
    recipe = lyd.Augment.none(randaugment=3, magnitude=15, mixup=0.4, cutmix=0.4)
    picks = draw_picks(recipe, np.arange(16), range(16), np.random.default_rng(0))
    assert CUT in picks.roles

    operations = draw_operations(recipe, picks, seed=0)

    assert sorted(operations) == np.flatnonzero(picks.roles != CUT).tolist()
    assert {len(drawn) for drawn in operations.values()} == {3}
    assert {each.strength for drawn in operations.values() for each in drawn} == {-0.5, 0.5}
