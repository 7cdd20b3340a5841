"""`libreyolo-data review`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ...errors import ConfigError
from ...io.text import printable
from ..options import (
    AllowScripts,
    BatchSize,
    Crowds,
    Data,
    Device,
    Exif,
    Format,
    Imgsz,
    OnError,
    StorageOptions,
    Task,
    Tile,
    find_dataset,
    open_dataset,
    pick_device,
)


def review(
    data: Data,
    model: Annotated[Path | None, Option(help="A checkpoint of Ultralytics or LibreYOLO.")] = None,
    predictions: Annotated[Path | None, Option(help="A COCO results file, in place of a model.")] = None,
    html: Annotated[Path, Option(help="The page to write.")] = Path("review.html"),
    split: Annotated[str | None, Option(help="By default val, if there is one.")] = None,
    most: Annotated[int, Option(min=1, help="How many suspects the page shows.")] = 300,
    task: Task = None,
    imgsz: Imgsz = None,
    tile: Tile = None,
    batch_size: BatchSize = 16,
    device: Device = "auto",
    on_error: OnError = "raise",
    format: Format = None,
    crowds: Crowds = False,
    exif: Exif = "upright",
    allow_download_scripts: AllowScripts = False,
    storage_options: StorageOptions = None,
) -> None:
    """Find probable label errors with a model, and write a page on which to accept or reject each fix."""
    from ...evaluation import Evaluator
    from ...evaluation.reviewing.page import refuse_destination
    from ...integrations.evaluating import evaluate, scored_split

    if (model is None) == (predictions is None):
        raise ConfigError("Pass either --model or --predictions.")
    refuse_destination(html)
    config = find_dataset(data, split or "val", format, allow_download_scripts, storage_options)
    split = split or scored_split(config, {})
    options: dict[str, Any] = {"on_error": on_error, "crowds": crowds, "exif": exif}
    if predictions is not None:
        evaluator = Evaluator(open_dataset(config, task, split, None, **options))
        evaluator.load(predictions)
    else:
        options |= {"imgsz": imgsz, "batch_size": batch_size, "device": pick_device(device)}
        evaluator = evaluate(model, config, split=split, task=task, tile=tile, **options)

    scores = evaluator.compute()
    shown = evaluator.review(html, most=most)
    kinds = ", ".join(
        f"{count} {kind}" for kind, count in Counter(each["kind"] for each in shown).most_common()
    )
    print(f"The model scores mAP {scores['mAP']:.3f} and mAP50 {scores['mAP50']:.3f} on these labels.")
    print(f"Suspects on the page: {kinds or 'none'}.")
    print(printable(f"Open {html.resolve()} in a browser, and apply what you save with `clean --fixes`."))
