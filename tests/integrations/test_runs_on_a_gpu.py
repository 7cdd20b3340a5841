"""Whole runs of both trainers with their defaults, on a GPU. Among the slow tests, they run on the CPU too."""

import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.device.decoding import has_jpeg_engine
from libreyolo_data.io.cache import cached

from ..helpers import needs_cuda
from .ultralytics_runs import MODELS, in_stock_layout, set_up, train

pytestmark = pytest.mark.filterwarnings("ignore")
either_device = pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("0", marks=needs_cuda)]
)


def assert_took_the_default_route(loader, device, image_count):
    """A card renders, and decodes only with an engine. A host that decodes does so once, and keeps nothing after."""
    route = loader.stats.route
    assert route.render == ("host" if device == "cpu" else "device")
    if device == "cpu" or not has_jpeg_engine(torch.device("cuda", 0)):
        assert (route.decode, loader.stats.decodes) == ("host", image_count)
    assert not [entry for entry in cached() if entry.path.name.startswith("ram-")]


@either_device
def test_ultralytics_trains_wide_and_validates_every_other_epoch(device, generated, tmp_path):
    feed = lyd.feed(generated("detect"), imgsz=(64, 96), val_every=2)
    validations = []
    callbacks = [("on_val_end", validations.append)]
    model = train("detect", feed, tmp_path, callbacks=callbacks, device=device, workers=2, epochs=4, imgsz=96)
    assert_took_the_default_route(model.trainer.train_loader.loader, device, 12)
    assert len(validations) == 3  # the last is of the best weights


@either_device
def test_libreyolo_trains_wide_and_validates_every_other_epoch(device, generated, tmp_path, monkeypatch):
    from .libreyolo_models import build
    from .libreyolo_models import train as train_libreyolo

    loaders = []
    begin_pass = lyd.Loader.__iter__
    monkeypatch.setattr(lyd.Loader, "__iter__", lambda loader: loaders.append(loader) or begin_pass(loader))
    feed = lyd.feed(generated("detect"), imgsz=(64, 96), val_every=2)
    train_libreyolo(build("detect", "YOLO9", "t"), feed, tmp_path, device=device, epochs=4, eval_interval=2)
    assert_took_the_default_route(loaders[-1], device, 12)
    assert list(tmp_path.rglob("best.pt"))


@either_device
@pytest.mark.parametrize("task", MODELS)
def test_the_same_weights_get_the_stock_validators_losses_and_scores(task, device, generated, tmp_path):
    data = in_stock_layout(generated(task), tmp_path / "set", task)
    trained = train(task, data, tmp_path, device=device).trainer
    results = []
    for is_stock in (True, False):
        trainer = set_up(task, data, tmp_path, is_stock, device=device)
        trainer.ema.ema.load_state_dict(trained.ema.ema.state_dict())
        trainer.epoch, trainer.loss_items = 0, trained.loss_items
        results.append(trainer.validator(trainer))
    stock, ours = results
    assert any(stock.values())
    assert ours == pytest.approx(stock, abs=0.002)
