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


def uv(folder, *arguments):
    pytest.importorskip("uv")
    return call(sys.executable, "-m", "uv", *arguments, cwd=folder)


def installed(folder, *requirements):
    """Return the `bin` folder of a new environment. uv links packages, so torch is fetched only once."""
    uv(folder, "venv", "--python", sys.executable, "venv")
    uv(folder, "pip", "install", "--python", "venv/bin/python", *requirements)
    return folder / "venv" / "bin"


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_demo_runs_and_the_bundled_configs_resolve(tmp_path, kind, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    folder = tmp_path / "my prøject"
    folder.mkdir()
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
from libreyolo_data import *
assert not importlib.util.find_spec("libreyolo")
assert "<svg" in lyd.doctor.diagnose(lyd.make_dataset("set")).render_html()
print(len(describe("coco8").names))"""
    assert call(tools / "python", "-c", code, cwd=folder).strip() == "80"


def declared_requirements():
    """Return what the package requires, with the extras that read data."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    lists = [config["options"]["install_requires"]]
    lists += [config["options.extras_require"][extra] for extra in ("parquet", "s3", "tiff")]
    return [requirement for text in lists for requirement in text.strip().splitlines()]


def pinned_to_oldest(requirement):
    """Turn `name>=1,<2; marker` into `name==1; marker`."""
    return re.sub(r">=([^,;]*)[^;]*", r"==\1", requirement, count=1)


def test_the_oldest_declared_versions_pass_the_tests(tmp_path):
    oldest = map(pinned_to_oldest, declared_requirements())
    python = installed(tmp_path, *oldest, "pytest", "pytest-timeout") / "python"
    uv(tmp_path, "pip", "install", "--python", python, "--no-deps", ROOT)
    # These need a trainer or the notebook tools. Tests that need any other absent package skip themselves.
    ignored = ["--ignore=tests/test_docs.py", "--ignore-glob=tests/integrations/test_feed*.py"]
    ignored.append("--ignore=tests/integrations/test_ultralytics.py")
    output = call(python, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *ignored, cwd=ROOT)
    assert " passed" in output


# The `test` and `bench` extras are left out, since their Albumentations requires the headless build.
@pytest.mark.parametrize(
    "extras", ["", "[libreyolo]", "[ultralytics]", "[libreyolo,ultralytics,s3,parquet,tiff]"]
)
def test_every_install_has_one_opencv(tmp_path, extras):
    call("git", "clone", "-q", ROOT, "clone", cwd=tmp_path)
    (tmp_path / "requirements.in").write_text(f"./clone{extras}")
    resolved = uv(tmp_path, "pip", "compile", "--python", sys.executable, "requirements.in")
    assert re.findall(r"(?m)^opencv[\w-]*", resolved) == ["opencv-python"]
