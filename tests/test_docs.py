"""The manual's code and the notebooks run, and the manual covers the API."""

import dataclasses
import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.augment.recipe import rules_of
from libreyolo_data.doctor.registry import CHECKS

from .cli.test_cli import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Model:
    """Stands in for the README's model."""

    def __call__(self, images, boxes, labels, batch_index):
        assert len(boxes) == len(labels) == len(batch_index) and images.ndim == 4

    def train(self, data, trainer=None):
        assert Path(data).exists()


def for_this_machine(code):
    """The tutorial's reader trains until the model has learned. One short epoch takes the same path."""
    code = code.replace("    epochs=20,", "    epochs=1, fraction=0.125,")
    return code if torch.cuda.is_available() else code.replace('device="cuda")', 'device="cpu")')


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page, shapes_yaml, tmp_path, monkeypatch):
    if page.name == "custom-loops.md":
        pytest.importorskip("transformers")
    monkeypatch.chdir(shutil.copytree(shapes_yaml.parent, tmp_path / "set"))
    if page.name == "grow-a-dataset.md":
        lyd.make_dataset("week2", train=8, val=2, size=64, seed=1)
        lyd.clean(shapes_yaml, "cars", keep=["disc"], rename={"disc": "car"})
        lyd.clean(shapes_yaml, "people", keep=["brick"], rename={"brick": "person"})
    text, names = page.read_text("utf-8"), {"model": Model()}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.S):
        if language == "python":
            exec(for_this_machine(code), names)
        for line in re.findall(r"^libreyolo-data (.*)", code, re.M):
            expected = 1 if "# exits with 1" in line else 0
            assert run(*shlex.split(line, comments=True)) == expected
    assert [link for link in re.findall(r"\]\(([^)#:]+)\)", text) if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_link_to_a_section_finds_it(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text("utf-8")):
        headings = re.findall(r"^#+ (.*)", (page.parent / (name or page.name)).read_text("utf-8"), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_every_name_field_argument_and_check_is_documented():
    def missing(names, *pages):
        text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in pages)
        return [name for name in names if not re.search(rf"[`.]{name}\b", text)]

    assert missing(lyd.__all__, "api.md") == []
    assert missing([field.name for field in dataclasses.fields(lyd.Augment)], "augmentation.md") == []
    assert missing(list(inspect.signature(lyd.Loader).parameters)[1:], "loader.md") == []
    assert missing([check.partition(".")[2] for check in CHECKS], "doctor.md") == []


def test_every_augmentation_has_a_small_picture_that_the_script_draws():
    steps = {field.name for field in dataclasses.fields(lyd.Augment) if rules_of(field).off is not None}
    steps |= {"resize", "max_class_share"}  # these are off at values of their own
    script = runpy.run_path(ROOT / "scripts/draw_augmentations.py")
    shown = re.findall(r"\]\(augmentation/(\w+)\.jpg\)", (ROOT / "docs/augmentation.md").read_text("utf-8"))
    pictures = list((ROOT / "docs/augmentation").iterdir())

    assert set(script["EXAMPLES"]) == steps
    assert set(shown) == {picture.stem for picture in pictures} == steps | {"fit"}
    assert sum(picture.stat().st_size for picture in pictures) < 700_000


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_pictures(path, tmp_path, monkeypatch):
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path, timeout=200)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/jpeg" in data or "data:image/jpeg" in data.get("text/html", "") for data in shown)
