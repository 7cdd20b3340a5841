"""Real Lightning and Accelerate runs that are stopped and resumed. Each returns the batches of both ways."""

import contextlib
import hashlib

import torch

import libreyolo_data as lyd

EPOCHS = 3


def fingerprint(batch):
    digest = hashlib.sha1(batch.images.numpy().tobytes() + batch.boxes.numpy().tobytes()).hexdigest()
    return [batch.indices.tolist(), len(batch.sources[0]), digest[:8]]


def loader_of(dataset, **options):
    return lyd.Loader(dataset, 2, 16, workers=0, epochs=EPOCHS, **options)


class Interrupted(Exception):
    pass


def lightning_fit(dataset, folder, resume=None, saving=None, fail_at=None, sampler=None, **settings):
    """Return the batches of a run. `saving` holds the options of a `ModelCheckpoint` that keeps every file."""
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            if self.global_step == fail_at:
                raise Interrupted
            seen.append(fingerprint(batch))
            return (self.weight * batch.images).mean()

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def train_dataloader(self):
            return loader_of(dataset, sampler=sampler and sampler(dataset))

        def val_dataloader(self):
            return loader_of(dataset, augment=False, shuffle=False)

    defaults = {"max_epochs": EPOCHS, "limit_val_batches": 0, "num_sanity_val_steps": 0}
    trainer = lightning.Trainer(
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=saving is not None,
        callbacks=[] if saving is None else [ModelCheckpoint(folder, "{step}", save_top_k=-1, **saving)],
        **defaults | settings,
    )
    with contextlib.suppress(Interrupted):
        trainer.fit(Model(), ckpt_path=resume)
    if fail_at is not None or "max_steps" in settings:
        trainer.save_checkpoint(folder / "stopped.ckpt")
    return seen


def lightning_resumes(dataset, folder, steps, saving, **settings):
    """Return an unbroken run, and the runs that go on from its checkpoints after each of `steps`."""
    whole = lightning_fit(dataset, folder, saving=saving, **settings)
    resumed = [lightning_fit(dataset, folder, folder / f"step={step}.ckpt", **settings) for step in steps]
    return whole, [whole[:step] + rest for step, rest in zip(steps, resumed)]


def accelerate_fit(dataset, folder, style, resume_at=0):
    """Return the batches of a loop as in Accelerate's examples, which saves after every step and epoch."""
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model = torch.nn.Conv2d(3, 1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader_of(dataset))
    if style != "set_epoch":
        accelerator.register_for_checkpointing(loader)
    if resume_at:
        accelerator.load_state(folder / str(resume_at))
    first_epoch, skipped = divmod(resume_at, len(loader))
    seen = []
    for epoch in range(first_epoch, EPOCHS):
        if style == "set_epoch":
            loader.set_epoch(epoch)
        skips = resume_at and epoch == first_epoch and style != "registered"
        for batch in accelerator.skip_first_batches(loader, skipped) if skips else loader:
            accelerator.backward(model(batch.images).mean())
            optimizer.step()
            seen.append(fingerprint(batch))
            if not resume_at:
                accelerator.save_state(folder / str(len(seen)))
        if not resume_at and epoch == 1:  # over the one that was saved inside the loop
            accelerator.save_state(folder / str(len(seen)))
    accelerator.wait_for_everyone()
    return seen


def accelerate_resumes(dataset, folder, steps, style):
    """As `lightning_resumes`."""
    whole = accelerate_fit(dataset, folder, style)
    return whole, [whole[:step] + accelerate_fit(dataset, folder, style, step) for step in steps]
