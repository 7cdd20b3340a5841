import functools
import shutil
from pathlib import Path

import pytest

from .data import BUILDERS

_rows = []


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Return a function from a dataset's name to its YAML. Each is built once."""
    root = tmp_path_factory.mktemp("data")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIBREYOLO_DATA_CACHE", str(root / "cache"))
        yield functools.cache(lambda name: BUILDERS[name](root / name))
    shutil.rmtree(root)


@pytest.fixture(autouse=True)
def _report(request, benchmark):
    yield
    _rows.append((request.node.name, benchmark.extra_info))


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.timeout(3600))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("side by side")
    width = max((len(name) for name, _ in _rows), default=0)
    for name, contenders in _rows:
        for contender, figures in contenders.items():
            listed = ", ".join(f"{key} {value}" for key, value in figures.items())
            terminalreporter.write_line(f"{name:{width}}  {contender:16}{listed}")
