"""Stopped and resumed runs of Lightning, Accelerate and plain torch get the batches of an unbroken run."""

import pickle
from dataclasses import replace

import pytest
import torch
from torch.utils.data import DistributedSampler, RandomSampler, Subset

import libreyolo_data as lyd

from .frameworks import EPOCHS, accelerate_resumes, fingerprint, lightning_fit, lightning_resumes, loader_of

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:::torch")


@pytest.fixture
def six(shapes):
    """Three batches an epoch."""
    return Subset(shapes, range(6))


def one_rank(dataset):
    return DistributedSampler(dataset, num_replicas=1, rank=0)


def plain_run(dataset, limit=None, sampler=None):
    loader = loader_of(dataset, sampler=sampler and sampler(dataset))
    return [fingerprint(batch) for _ in range(EPOCHS) for batch in list(loader)[:limit]]


@pytest.mark.parametrize(
    ("steps", "saving", "settings"),
    [
        pytest.param([3, 6], {}, {}, id="epoch-end"),
        pytest.param([1, 3, 5, 6], {"every_n_train_steps": 1}, {}, id="any-step"),
        pytest.param([3, 6], {"save_on_train_epoch_end": False}, {"limit_val_batches": 1}, id="validation"),
        pytest.param(
            [2, 3, 4],
            {"save_on_train_epoch_end": False},
            {"limit_val_batches": 1, "val_check_interval": 1},
            id="validation-within",
        ),
        pytest.param([2, 4], {}, {"limit_train_batches": 2}, id="limit"),
        pytest.param([1, 2], {"every_n_train_steps": 1}, {"limit_train_batches": 2}, id="limit-any-step"),
        pytest.param(
            [3, 4], {"every_n_train_steps": 1}, {"reload_dataloaders_every_n_epochs": 1}, id="reload"
        ),
        pytest.param([3, 4], {"every_n_train_steps": 1}, {"max_steps": 9, "max_epochs": -1}, id="max-steps"),
        pytest.param([3, 4], {"every_n_train_steps": 1}, {"sampler": one_rank}, id="sampler"),
    ],
)
def test_lightning_resumes(six, tmp_path, steps, saving, settings):
    pytest.importorskip("lightning")
    whole, resumed = lightning_resumes(six, tmp_path, steps, saving, **settings)
    assert whole == plain_run(six, settings.get("limit_train_batches"), settings.get("sampler"))
    assert (whole[0][1], whole[-1][1]) == (4, 1)  # mosaic closes
    assert resumed == [whole] * len(steps)


@pytest.mark.parametrize("settings", [{}, {"sampler": one_rank, "limit_val_batches": 1}])
@pytest.mark.parametrize("stops", [(2, 4), (3, 7), (1, 6)])
def test_lightning_resumes_runs_that_max_steps_ended(six, tmp_path, stops, settings):
    pytest.importorskip("lightning")
    seen = []
    for stop in (*stops, 9):
        resume = tmp_path / "stopped.ckpt" if seen else None
        seen += lightning_fit(six, tmp_path, resume, max_steps=stop, max_epochs=-1, **settings)
    assert seen == plain_run(six, sampler=settings.get("sampler"))


@pytest.mark.parametrize("step", [3, 4, 5])
def test_lightning_repeats_only_the_step_that_was_interrupted(six, tmp_path, step):
    pytest.importorskip("lightning")
    seen = lightning_fit(six, tmp_path, fail_at=step)
    assert seen + lightning_fit(six, tmp_path, tmp_path / "stopped.ckpt") == plain_run(six)


def test_lightning_can_overfit(six, tmp_path):
    pytest.importorskip("lightning")
    assert len(lightning_fit(six, tmp_path, overfit_batches=1)) == EPOCHS


@pytest.mark.parametrize(
    ("task", "precision", "dtype"),
    [
        ("detect", "bf16-mixed", torch.float32),
        ("detect", "64-true", torch.float64),
        ("pose", "16-true", torch.float16),
        *[(task, "bf16-true", torch.bfloat16) for task in ("obb", "depth", "restore", "classify")],
    ],
)
def test_lightnings_precision_casts_images_and_no_label(generated, task, precision, dtype):
    lightning = pytest.importorskip("lightning")
    recipe = lyd.Augment.for_task(task, mixup=1) if task == "classify" else True
    loader = lyd.Loader(lyd.load(generated(task)), 4, 32, augment=recipe, workers=0)
    seen = []

    class Model(lightning.LightningModule):
        def predict_step(self, batch):
            seen.append(batch)

    quiet = {"logger": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", precision=precision, limit_predict_batches=1, **quiet)
    trainer.predict(Model(), loader)
    expected = loader.batch_at(0, 0)
    assert seen[0].names == expected.names
    for name, value in expected.tensors().items():
        wanted = value.to(dtype) if name in ("images", "targets") else value
        assert getattr(seen[0], name).dtype == wanted.dtype and torch.equal(getattr(seen[0], name), wanted)


def test_a_batch_can_be_copied_with_changes(six):
    batch = next(iter(loader_of(six)))
    changed = replace(batch, boxes=batch.boxes + 1)
    assert torch.equal(changed.boxes, batch.boxes + 1) and changed.schema is batch.schema
    assert changed.matrices is batch.matrices and changed.labels is batch.labels


@pytest.mark.parametrize("style", ["skip", "set_epoch", "registered"])
def test_accelerate_resumes(six, tmp_path, style):
    pytest.importorskip("accelerate")
    whole, resumed = accelerate_resumes(six, tmp_path, [1, 3, 5, 6], style)
    assert whole == plain_run(six) and resumed == [whole] * 4


@pytest.mark.parametrize("skipped", [0, 2, 3])
def test_skipped_batches_are_not_built(six, skipped):
    accelerate = pytest.importorskip("accelerate")
    loader = loader_of(six)
    loader.set_epoch(1)
    rest = accelerate.skip_first_batches(loader, skipped)
    seen = [fingerprint(batch) for batch in rest]
    assert len(rest) == 3 - skipped and loader.stats.images == 2 * len(rest)
    assert seen + [fingerprint(batch) for batch in loader] == plain_run(six)[3 + skipped :]


def test_skipping_batches_of_an_unknown_epoch_warns_and_accelerate_is_left_as_it_is(six):
    accelerate = pytest.importorskip("accelerate")
    before = dict(vars(accelerate.Accelerator))
    with pytest.warns(lyd.DataWarning, match="set_epoch"):
        list(accelerate.skip_first_batches(loader_of(six), 1))
    assert vars(accelerate.Accelerator) == before


class Rotating:
    """A sampler that keeps its epoch under a name of its own."""

    def __init__(self, dataset):
        self.count = len(dataset)
        self.turn = 0

    def set_epoch(self, epoch):
        self.turn = epoch

    def __iter__(self):
        return iter([(row + self.turn) % self.count for row in range(self.count)])


@pytest.mark.parametrize("make", [None, one_rank, lyd.RepeatFactorSampler, Rotating])
def test_a_samplers_set_epoch_moves_the_loader(six, make):
    sampler = make and make(six)
    loader = loader_of(six, sampler=sampler)
    reference = loader_of(six, sampler=make and make(six))
    for told, epoch in [(7, 7), (7, 7), (None, 8), (0, 0), (None, 1)]:
        if told is not None:
            (loader.sampler if make is None else sampler).set_epoch(told)
        assert fingerprint(next(iter(loader))) == fingerprint(reference.batch_at(epoch, 0))
    copy = pickle.loads(pickle.dumps(loader))
    copy.sampler.set_epoch(4)
    assert (copy.state_dict()["epoch"], loader.state_dict()["epoch"]) == (4, 1)


@pytest.mark.parametrize("make", [one_rank, lyd.RepeatFactorSampler])
def test_an_epoch_that_was_set_before_the_loader_was_built_counts(six, make):
    sampler = make(six)
    sampler.set_epoch(5)
    wanted = list(sampler)
    assert [row for batch in loader_of(six, sampler=sampler) for row in batch.indices.tolist()] == wanted


def test_the_loaders_own_sampler_gives_the_next_pass(six):
    loader = loader_of(six)
    loader.sampler.set_epoch(2)
    assert list(loader.sampler) == [row for batch in loader for row in batch.indices.tolist()]


@pytest.mark.parametrize("make", [None, RandomSampler])
def test_a_state_saved_at_the_last_batch_does_not_replay_its_epoch(six, make):
    loader = loader_of(six, sampler=make and make(six))
    states = [loader.state_dict() for _ in loader]
    resumed = loader_of(six, sampler=make and make(six))
    resumed.load_state_dict(states[-1])
    resumed.set_epoch(0)
    assert list(resumed) == [] and resumed.state_dict() == loader.state_dict()
    resumed.load_state_dict(loader.state_dict())  # saved after the loop, so epoch 0 is asked for on purpose
    resumed.set_epoch(0)
    assert len(list(resumed)) == 3
