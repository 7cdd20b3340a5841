"""A wheel, an sdist and a git URL each install and run outside the checkout. These need a package index."""

import configparser
import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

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


def resolved(folder, requirements, *options):
    """Return the version of each package that installing `requirements` beside a clone would bring."""
    call("git", "clone", "-q", ROOT, "clone", cwd=folder)
    (folder / "requirements.in").write_text("\n".join(requirements))
    text = uv(folder, "pip", "compile", "--python", sys.executable, *options, "requirements.in")
    return dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", text))


@pytest.mark.parametrize("extras", ["", "[libreyolo,ultralytics,s3,parquet,tiff]"])
@pytest.mark.parametrize("platform", ["x86_64-manylinux_2_28", "windows", "macos"])
def test_installing_beside_the_oldest_libraries_replaces_none_of_them(tmp_path, platform, extras):
    oldest = {"torch": "2.4.0", "torchvision": "0.19.0", "numpy": "1.26.0", "pillow": "10.4.0"}
    if platform == "windows" and extras:  # Ultralytics refuses torch 2.4.0 there
        oldest |= {"torch": "2.4.1", "torchvision": "0.19.1"}
    pins = [f"{name}=={version}" for name, version in oldest.items()]
    target = ["--python-version", "3.10", "--python-platform", platform]
    assert resolved(tmp_path, [f"./clone{extras}", *pins], *target).items() >= oldest.items()


def test_no_floor_is_above_libreyolos_but_those_of_numpy_and_pillow():
    pytest.importorskip("libreyolo")
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    ours = floors(config["options"]["install_requires"].strip().splitlines())
    theirs = floors(line for line in importlib.metadata.requires("libreyolo") if "extra ==" not in line)
    assert {name for name in ours.keys() & theirs.keys() if ours[name] > theirs[name]} == {"numpy", "pillow"}


def floors(requirements):
    pairs = [requirement.lower().split(">=") for requirement in requirements]
    return {name: Version(floor) for name, floor in pairs}


# The `test` and `bench` extras are left out, since their Albumentations requires the headless build.
@pytest.mark.parametrize(
    "extras", ["", "[libreyolo]", "[ultralytics]", "[libreyolo,ultralytics,s3,parquet,tiff]"]
)
def test_every_install_has_one_opencv(tmp_path, extras):
    names = resolved(tmp_path, [f"./clone{extras}"])
    assert [name for name in names if name.startswith("opencv")] == ["opencv-python"]
