import functools
import shutil

import pytest

from .data import BUILDERS

_rows = []


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Return a function from a dataset's name to its YAML. Each is built once."""
    root = tmp_path_factory.mktemp("data")
    yield functools.cache(lambda name: BUILDERS[name](root / name))
    shutil.rmtree(root)


@pytest.fixture(autouse=True)
def _report(request, benchmark):
    yield
    _rows.append((request.node.name, benchmark.extra_info))


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(3600))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("side by side")
    for name, contenders in _rows:
        terminalreporter.write_line(name)
        for contender, figures in contenders.items():
            terminalreporter.write_line(
                f"  {contender:14}" + ", ".join(f"{k} {v}" for k, v in figures.items())
            )
