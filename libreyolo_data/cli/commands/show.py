"""`libreyolo-data show`."""

import ast
import dataclasses
import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ...errors import ConfigError, LabelError, list_problems
from ...io.file_names import stem_of
from ...io.text import printable
from ..options import (
    AllowScripts,
    BatchSize,
    Crowds,
    Data,
    Exif,
    Format,
    Imgsz,
    OnError,
    Seed,
    Split,
    StorageOptions,
    Task,
    Tile,
    find_dataset,
    open_dataset,
    usual_size,
)
from ..outputs import picture_path, save_picture

if TYPE_CHECKING:
    from ...augment import Augment
    from ...datasets import Dataset

_LARGEST_SIDE = 448  # of a sample in the picture, unless imgsz is given
_NEXT_SETTING = re.compile(r",(?=\s*\w+\s*=)")  # other commas are those of a range


def show(
    data: Data,
    task: Task = None,
    split: Split = None,
    out: Annotated[Path | None, Option(help="The picture to write; by default preview.jpg.")] = None,
    batch_size: BatchSize = 8,
    batches: Annotated[int, Option(min=1, help="How many batches to draw.")] = 2,
    imgsz: Imgsz = None,
    tile: Tile = None,
    augment: Annotated[
        bool | None, Option(help="On by default for train, unless a class or a file is chosen.")
    ] = None,
    recipe: Annotated[
        str | None,
        Option(
            help="Changes to the training recipe, as in degrees=10,mixup=0.2. With --no-augment, the only steps."
        ),
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option("--class", help="Draw images with this class, by name or id. It may be repeated."),
    ] = None,
    files: Annotated[
        list[str] | None, Option("--file", help="Draw this image, by path, name or stem. It may be repeated.")
    ] = None,
    seed: Seed = 0,
    on_error: OnError = "raise",
    format: Format = None,
    crowds: Crowds = False,
    exif: Exif = "upright",
    allow_download_scripts: AllowScripts = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write a picture of augmented batches, with their labels and class names."""
    import numpy as np

    from ...loader.loader import Loader
    from ...structures.object_kinds import BOXED_KINDS
    from ...viz.draw import contact_sheet, with_file_name, with_key

    config = find_dataset(data, split or "train", format, allow_download_scripts, storage_options)
    policy = "skip" if files else on_error
    dataset = open_dataset(config, task, split, tile, on_error=policy, crowds=crowds, exif=exif)
    if files and on_error == "raise":  # only the faults of the chosen files matter
        _refuse_left_out(dataset, files)
        dataset.on_error = on_error
    schema = dataset.index.schema
    out = picture_path(out, "preview.jpg", config)
    count = batch_size * batches
    description = str(dataset)
    rows = None
    if classes or files:
        rows = _chosen_rows(dataset, classes, files, count, seed)
        if tile:  # a loader that trains moves an image's tiles about, unless only some of them are left
            dataset = dataset.with_index(dataset.index.take(np.sort(rows)))
            rows = list(range(len(rows)))
    augmentation = augment if recipe is None else _parsed_recipe(recipe, dataset, augment is not False)
    if rows is not None and augmentation is None:
        augmentation = False  # a mosaic might cut away what was asked for
    if rows is not None and augmentation:
        rows = list(itertools.islice(itertools.cycle(rows), count))  # each is drawn in several ways
    is_one_picture = rows is not None and len(rows) == 1
    side = tile or usual_size(dataset)
    imgsz = imgsz or (side if is_one_picture else min(side, _LARGEST_SIDE))

    pictures = []
    labels: set[int] = set()
    with Loader(dataset, batch_size, imgsz, augment=augmentation, seed=seed, sampler=rows) as loader:
        for batch in itertools.islice(loader, batches):
            pictures += [with_file_name(*each) for each in zip(batch.pictures(), batch.files)]
            if schema.kind in BOXED_KINDS:
                labels.update(batch.tensors()["labels"].tolist())
    sheet = contact_sheet(pictures)
    if labels:
        sheet = with_key(sheet, sorted(labels), schema.names)
    save_picture(sheet, out)
    print(printable(f"{description}\nPicture: {out.resolve()}"))


def _refuse_left_out(dataset: "Dataset", files: list[str]) -> None:
    """Raise for any of `files` that was left out of `dataset`, with what is wrong with it."""
    from ...viz.thumbnails import rows_of_files

    fatal = [problem for problem in dataset.index.problems if problem.fatal]
    for file in files:
        faults = [problem for problem in fatal if stem_of(problem.image or "") in (file, stem_of(file))]
        try:
            rows_of_files(dataset.index, [file], dataset.split)
        except ConfigError:
            if faults:
                raise LabelError(
                    f"{file} cannot be drawn until you correct it:\n{list_problems(faults)}"
                ) from None
            raise


def _chosen_rows(
    dataset: "Dataset", classes: list[str] | None, files: list[str] | None, count: int, seed: int
) -> list[int]:
    """Return up to `count` samples that are among `files` and show any of `classes`."""
    import numpy as np

    from ...viz.thumbnails import rows_of_files, rows_with_classes

    if files:
        rows = rows_of_files(dataset.index, files, dataset.split)
    else:
        rows = np.random.default_rng(abs(seed)).permutation(len(dataset))
    if not classes:
        return rows[:count].tolist()
    chosen = list(itertools.islice(rows_with_classes(dataset.index, rows, classes), count))
    if not chosen:
        images = "None of these files" if files else f"No image of the split {dataset.split}"
        raise ConfigError(f"{images} shows {' or '.join(classes)}. Try another --split or --class.")
    return chosen


def _parsed_recipe(text: str, dataset: "Dataset", is_training: bool) -> "Augment":
    """Return the task's recipe with the changes in `text`, such as "degrees=10,scale=(0.8,1.2)"."""
    from ...augment.recipe import choose_recipe

    changes = {}
    for setting in _NEXT_SETTING.split(text):
        name, equals, value = setting.partition("=")
        if not equals:
            raise ConfigError(f"--recipe takes name=value, as in degrees=10,mixup=0.2, and not {setting!r}.")
        changes[name.strip()] = _parsed_value(value.strip(" ,"))
    try:
        return dataclasses.replace(choose_recipe(is_training, dataset.index.schema), **changes)
    except TypeError as error:
        raise ConfigError(f"--recipe {text}: {error}") from None


def _parsed_value(text: str) -> Any:
    """Return a number, a range or a truth value as Python writes it. Anything else is a word, such as cover."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
