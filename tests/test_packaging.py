"""A wheel, an sdist and a git URL each install and run outside the checkout. These need a package index."""

import configparser
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def installed(folder, *requirements):
    """Return the `bin` folder of a new environment. uv links packages, so torch is fetched only once."""
    uv = [sys.executable, "-m", pytest.importorskip("uv").__name__]
    call(*uv, "venv", "--python", sys.executable, "venv", cwd=folder)
    call(*uv, "pip", "install", "--python", "venv/bin/python", *requirements, cwd=folder)
    return folder / "venv" / "bin"


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_demo_runs_and_the_bundled_configs_resolve(tmp_path, kind, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (folder := tmp_path / "my prøject").mkdir()
    call("git", "clone", "-q", ROOT, "clone", cwd=tmp_path)
    if kind != "git":
        call(sys.executable, "-m", "build", f"--{kind}", "--outdir", "dist", "clone", cwd=tmp_path)
    tools = installed(
        folder,
        f"git+{(tmp_path / 'clone').as_uri()}" if kind == "git" else next((tmp_path / "dist").iterdir()),
    )
    assert "Picture:" in call(tools / "libreyolo-data", "demo", cwd=folder)
    code = """
import importlib.util, libreyolo_data as lyd
from libreyolo_data.formats import describe
assert not importlib.util.find_spec("libreyolo")
assert "<svg" in lyd.doctor.diagnose(lyd.make_dataset("set")).render_html()
print(len(describe("coco8").names))"""
    assert call(tools / "python", "-c", code, cwd=folder).strip() == "80"


def test_the_oldest_declared_versions_pass_the_tests(tmp_path):
    (config := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    oldest = [re.sub(">=([^,]*).*", r"==\1", line) for line in config["options"]["install_requires"].split()]
    tools = installed(tmp_path, *oldest, "pytest", "pytest-timeout")
    ignored = [f"--ignore=tests/test_{name}.py" for name in ("docs", "feed")]
    call(
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--python",
        tools / "python",
        "--no-deps",
        ROOT,
        cwd=tmp_path,
    )
    assert " passed" in call(
        tools / "python", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *ignored, cwd=ROOT
    )
