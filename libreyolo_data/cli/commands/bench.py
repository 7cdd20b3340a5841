"""`libreyolo-data bench`."""

from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Context, Option

from ..messages import in_command_terms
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
    Split,
    StorageOptions,
    Task,
    Tile,
    find_dataset,
    open_dataset,
    pick_device,
    usual_size,
)

if TYPE_CHECKING:
    from ...loader.loader import Loader


def bench(
    context: Context,
    data: Data,
    task: Task = None,
    split: Split = None,
    batch_size: BatchSize = 16,
    imgsz: Imgsz = None,
    tile: Tile = None,
    workers: Annotated[int | None, Option(min=0, help="By default one per core.")] = None,
    device: Device = "auto",
    uint8: Annotated[bool, Option(help="Yield uint8 and not float32.")] = False,
    cache: Annotated[
        Literal["ram", "disk", "device"] | None, Option(help="Time the epochs after the first.")
    ] = None,
    render: Annotated[Literal["auto", "host", "device"], Option(help="Where images are rendered.")] = "auto",
    decode: Annotated[Literal["auto", "host", "device"], Option(help="Where JPEGs are decoded.")] = "auto",
    processes: Annotated[bool | None, Option(help="Whether the workers are processes or threads.")] = None,
    mask_stride: Annotated[int, Option(min=1, help="Image pixels per pixel of an instance mask.")] = 1,
    overlap: Annotated[bool, Option(help="Give one map of instances per sample.")] = False,
    seconds: Annotated[float, Option(min=0, help="How long to measure.")] = 5.0,
    on_error: OnError = "raise",
    format: Format = None,
    crowds: Crowds = False,
    exif: Exif = "upright",
    allow_download_scripts: AllowScripts = False,
    storage_options: StorageOptions = None,
) -> None:
    """Time the loader alone: images per second, the time in each stage, and what to change."""
    import torch

    from ...loader.loader import Loader

    start = perf_counter()
    config = find_dataset(data, split or "train", format, allow_download_scripts, storage_options)
    dataset = open_dataset(config, task, split, tile, on_error=on_error, crowds=crowds, exif=exif)
    print(f"{dataset}, opened in {perf_counter() - start:.2f} s")
    imgsz = imgsz or tile or usual_size(dataset)
    dtype = torch.uint8 if uint8 else torch.float32
    loader = Loader(
        dataset,
        batch_size,
        imgsz,
        workers=workers,
        device=pick_device(device),
        dtype=dtype,
        cache=cache,
        render=render,
        decode=decode,
        processes=processes,
        mask_stride=mask_stride,
        overlap=overlap,
    )
    if cache:
        for _ in loader:  # the first epoch fills the cache
            pass
    rate = images_per_second(loader, seconds)
    if loader.stats.device_decodes and not cache:
        print(
            "The host checks each JPEG the first time that it is seen. Until it has seen all, this is slower."
        )
    settings = f"{imgsz} px, batch {batch_size}, {dtype}, {loader.workers} workers, {loader.device}"
    unit = "tiles" if tile else "images"
    print(f"{rate:,.0f} {unit}/s: {settings}")
    _print_stats_and_advice(loader, context)


def _print_stats_and_advice(loader: "Loader", context: Context) -> None:
    tips = loader.advice()
    print(loader.stats)
    for tip in tips:
        # The stats already begin with the route.
        if tip != str(loader.stats.route):
            print(in_command_terms(tip, context))


def images_per_second(loader: "Loader", seconds: float) -> float:
    """Run `loader` for about `seconds` with no trainer, after one batch of warm-up."""
    import torch

    from ...loader.stats import Stats

    next(iter(loader))
    loader.stats = Stats()  # so that the warm-up is not counted
    start = perf_counter()
    while not loader.stats.images or perf_counter() - start < seconds:
        for _ in loader:
            if perf_counter() - start >= seconds:
                break
    if loader.device.type == "cuda":
        torch.cuda.synchronize(loader.device)
    if loader.device.type == "mps":
        torch.mps.synchronize()
    return loader.stats.images / (perf_counter() - start)
