"""Having LibreYOLO's validators draw from our `ValLoader`."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from ...datasets import Dataset
from ...loader.inputs import default_workers
from ...structures.index import Index
from ..common.validation import ValLoader
from ..common.validation_copy import copied_index
from ..mixins import add_mixin
from .results import PosesWithBoxes, excuse_unlabelled
from .scored import Originals, ScoredSet, decoded_images, scored_set
from .whole_images import needs_joining, score_whole_images


class Validation:
    """Scoring one dataset, once or in each epoch of a run.

    Most trainers build a validator for each epoch. Those all get the same loader, and so its kept batches.

    Args:
        copy: The validation copy that has `dataset` as its `val` split.
        cache: As for `ValLoader`.
    """

    def __init__(self, dataset: Dataset, copy: Path, cache: str | None) -> None:
        self.loader: ValLoader | None = None
        self._dataset = dataset
        self._copy = copy
        self._cache = cache

    def serve(self, validator: Any) -> None:
        """Have a validator that has not run yet score the dataset."""
        from libreyolo.validation import PoseValidator

        # LibreYOLO's own cache would hold the images a second time, or write them into the copy.
        validator.config = dataclasses.replace(
            validator.config, data=str(self._copy), split="val", cache=False
        )
        _add_mixins(validator, self._dataset.index)
        if isinstance(validator, PoseValidator):
            validator._predict_all = functools.partial(self._predict_poses, validator)
        else:
            validator._setup_dataloader = functools.partial(self._in_place_of, validator._setup_dataloader)

    def close(self) -> None:
        """End the threads, and free the kept batches."""
        if self.loader is not None:
            self.loader.close()

    def _in_place_of(self, set_up_stock: Callable[[], Any]) -> Any:
        """Return our loader. The stock one is built all the same, since that tells the validator of the data."""
        stock = set_up_stock()
        if self.loader is None:
            samples = scored_set(stock.dataset, self._originals())
            if samples is None:
                return stock
            self.loader = self._loader_of(samples, stock.batch_size, stock.collate_fn, stock.num_workers)
        return self.loader

    def _predict_poses(self, validator: Any) -> None:
        """Give the model each image decoded. The pose validator has no batches, and gives it each path."""
        records = validator._image_records
        paths = [Path(validator._images_dir or "", record["file_name"]) for record in records]
        if self.loader is None:
            images = decoded_images(paths, self._originals())
            self.loader = self._loader_of(images, 1, operator.itemgetter(0), validator.config.num_workers)
        model = validator.model
        try:
            for pixels, path, record in zip(self.loader, paths, records, strict=True):
                validator.model = functools.partial(_predict, model, Image.fromarray(pixels.numpy()))
                validator._predict_image(path, int(record["id"]))
                validator.seen += 1
        finally:
            validator.model = model

    def _originals(self) -> Originals:
        return Originals(self._dataset, self._copy, "val")

    def _loader_of(self, samples: ScoredSet, batch_size: int, collate: Any, workers: int) -> ValLoader:
        workers = min(workers, default_workers())
        return ValLoader(samples, batch_size, range(len(samples)), collate, workers, self._cache)


def _add_mixins(validator: Any, index: Index) -> None:
    """Change how a validator scores, where the data needs that. The last mixin gets the predictions first."""
    is_joined = needs_joining(index)
    if index.schema.skeleton and (is_joined or index.has_unlabelled):
        add_mixin(validator, PosesWithBoxes)
    if index.has_unlabelled:
        excuse_unlabelled(validator, copied_index(index), is_joined)
    if is_joined:
        score_whole_images(validator, index)


def _predict(model: Any, image: Image.Image, path: str, **options: Any) -> Any:
    return model(image, **options)
