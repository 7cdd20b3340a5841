"""The loaders that are compared on a GPU. Each function returns one that runs a round and counts its images."""

import itertools
import time

from .contenders import skip_prefetched, ultralytics_loader

BATCH = 64
IMGSZ = 640
_STEPS = 40  # of a round of training


def _used_megabytes():
    """All that is in use on the card, so also what nvJPEG takes outside torch's allocator."""
    import torch

    free, total = torch.cuda.mem_get_info()
    return (total - free) / 2**20


def _our_loader(data, **options):
    import torch

    import libreyolo_data as lyd

    options.setdefault("cache", None)
    return lyd.Loader(lyd.load(data, "detect"), BATCH, IMGSZ, device="cuda", dtype=torch.uint8, **options)


def ours(data, batches=None, **options):
    """A round is a whole pass, its start included, or else its first `batches`."""
    import torch

    loader = _our_loader(data, **options)

    def run():
        before = loader.stats.device_decodes
        images = sum(len(batch) for batch in itertools.islice(loader, batches))
        torch.cuda.synchronize()
        return {"images": images, "device decodes": (loader.stats.device_decodes - before) / images}

    return run


def ultralytics(data, batches):
    """Its workers must be frozen between rounds."""
    import torch

    loader = ultralytics_loader(data, "detect", "train", IMGSZ, BATCH, pin_memory=True)

    def run():
        start = time.perf_counter()
        taken = itertools.islice(loader, batches)
        images = sum(len(batch["img"].to("cuda", non_blocking=True)) for batch in taken)
        torch.cuda.synchronize()
        return {"images": images, "seconds": time.perf_counter() - start}

    return run


def device_memory(data, passes):
    """The round reports what the card holds for the loader after each pass, less four batches."""
    import torch

    torch.zeros(1, device="cuda")
    before = _used_megabytes()
    loader = _our_loader(data)
    batches = 4 * BATCH * 3 * IMGSZ**2 / 2**20  # two wait, one is being rendered, and the caller has one

    def run():
        used = []
        for _ in range(passes):
            images = sum(len(batch) for batch in loader)
            used.append(_used_megabytes() - before - batches)
        return {"images": images * passes, "MB after the first pass": used[0], "MB after the last": used[-1]}

    return run


def _as_ultralytics(batch):
    from libreyolo_data.integrations.ultralytics.loading import to_dictionary

    return to_dictionary(batch, with_instance_masks=False)


def _training_step():
    """Return one step of Ultralytics' YOLO11n with its own loss, in mixed precision."""
    import torch
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    model = DetectionModel("yolo11n.yaml", nc=80, verbose=False).cuda().train()
    model.args = get_cfg()
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, 0.9)
    scaler = torch.amp.GradScaler()

    def step(batch):
        with torch.autocast("cuda"):
            loss, _ = model(batch | {"img": batch["img"].float() / 255})
        scaler.scale(loss.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    return step


def _train(step, batches, steps):
    import torch

    start = time.perf_counter()
    for batch in itertools.islice(batches, steps):
        step(batch)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def our_training(data):
    """A round takes turns between the loader's batches and some that were made beforehand.

    The second is the ceiling. It repeats the very batches that were just fed, since a step's time depends on
    the most objects in any of its images.
    """
    step = _training_step()
    loader = _our_loader(data)
    sum(1 for _ in loader)  # so that the files have been checked, as they are from the second epoch on

    def run():
        seen = []
        fed = (seen.append(batch) or batch for batch in map(_as_ultralytics, loader))
        _train(step, fed, 8)  # until what was made ahead is used up
        seconds = _train(step, fed, _STEPS)
        fed.close()
        ceiling = _train(step, seen[-_STEPS:], _STEPS)
        images = _STEPS * BATCH
        return {"images": images, "seconds": seconds, "ceiling": images / ceiling, "share": ceiling / seconds}

    return run


def ultralytics_training(data, steps):
    import torch

    step = _training_step()
    loader = ultralytics_loader(data, "detect", "train", IMGSZ, BATCH, pin_memory=True)

    def on_device(batch):
        tensors = {name: value for name, value in batch.items() if isinstance(value, torch.Tensor)}
        return {name: tensor.to("cuda", non_blocking=True) for name, tensor in tensors.items()}

    _train(step, map(on_device, loader), 1)  # the first step is slow, and the workers get ahead
    skip_prefetched(loader)

    def run():
        return {"images": steps * BATCH, "seconds": _train(step, map(on_device, loader), steps)}

    return run
