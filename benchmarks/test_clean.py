"""`clean` beside a full run of the doctor, on 20,000 images whose bytes all differ."""

import itertools
from functools import partial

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
