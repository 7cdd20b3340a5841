"""`clean` beside a full run of the doctor, and `update` beside `clean`, on 20,000 images whose bytes all differ."""

import itertools
from functools import partial

import pytest

from .contenders import doctor
from .race import race


def cleaning(data, folder):
    from libreyolo_data import clean

    runs = itertools.count()

    def run():
        result = clean(data, folder / str(next(runs)), progress=False)
        return {"images": sum(result.images.values())}

    return run


def test_it_takes_at_most_half_as_long_again_as_the_doctor(benchmark, data, tmp_path):
    source = data("doctor-20000")
    peer = partial(doctor, "libreyolo_data", source, False)
    field = race(benchmark, partial(cleaning, source, tmp_path), doctor=peer)
    assert 1.5 * field["ours"].rate >= field["doctor"].rate


def updating(data, new, folder):
    from libreyolo_data import update

    runs = itertools.count()

    def run():
        result = update(data, new, destination=folder / f"next{next(runs)}", progress=False)
        assert result.labels
        return {"images": sum(result.images.values())}

    return run


@pytest.mark.parametrize("corrected", [0.1, 1.0])
def test_update_takes_at_most_half_as_long_again_as_clean(benchmark, data, tmp_path, corrected):
    """The newer source has all the images again, and a share of them has lost a label."""
    from libreyolo_data import clean

    source = data("doctor-20000")
    new = clean(source, tmp_path / "new", progress=False).yaml
    for file in sorted((tmp_path / "new/labels").rglob("*.txt"))[:: round(1 / corrected)]:
        file.write_text("".join(file.read_text().splitlines(keepends=True)[1:]))
    field = race(
        benchmark, partial(updating, source, new, tmp_path), clean=partial(cleaning, source, tmp_path)
    )
    assert 1.5 * field["ours"].rate >= field["clean"].rate
