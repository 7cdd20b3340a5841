"""A field of a label file has the value that Python gives its spelling."""

import numpy as np
import pytest

from libreyolo_data.formats.text import parse_rows


@pytest.mark.parametrize("form", ["%.6f", "%.17g", "%.30f", "%e", "%d"])
def test_numbers_are_read_to_the_last_bit(form):
    rng = np.random.default_rng(0)
    fields = [form % value for value in rng.normal(size=2000) * 10.0 ** rng.integers(-9, 25, 2000)]
    found = parse_rows([" ".join(fields).encode()]).fields.values
    assert found.tobytes() == np.array([float(field) for field in fields]).tobytes()


@pytest.mark.parametrize("field", [".5", "5.", "+1", "01", "-0", "1e999", "1e-999", "inf", "1E5"])
def test_a_rare_spelling_is_read(field):
    assert parse_rows([f" 1\t{field}\r\n".encode(), b"2"]).fields.values.tolist() == [1, float(field), 2]


@pytest.mark.parametrize("field", ["0,5", "1,", ",", "[1]", "]", "null", "true", '"1"', "1_0", "-"])
def test_what_is_no_number_leaves_its_neighbours_in_place(field):
    found = parse_rows([f"1 {field} 2".encode()]).fields.values
    assert np.array_equal(found, [1, np.nan, 2], equal_nan=True)
