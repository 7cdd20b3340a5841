"""The parts of torch's `DataLoader` through which trainers set the epoch and skip batches."""

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

from torch.utils.data import SequentialSampler

from ...batch import Batch

if TYPE_CHECKING:
    from ..loader import Loader


class EpochSampler(SequentialSampler):
    """A loader's own order, as a sampler: this rank's samples of the next pass.

    It derives from `SequentialSampler` since Lightning's `overfit_batches` tries to rebuild a loader that has
    any other kind, which works only for a `DataLoader`.
    """

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the loader's next pass."""
        self._loader._set_trainers_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        return iter(self._loader._upcoming_rows().tolist())

    def __len__(self) -> int:
        return len(self._loader._upcoming_rows())


class Collate:
    """Hands a `DataLoader` the batch at which a `BatchSteps` stands."""

    def __init__(self) -> None:
        self.draw: Callable[[], Batch] | None = None

    def __call__(self, samples: list[Any]) -> Batch:
        if samples or self.draw is None:
            raise ValueError("A Loader's collate_fn works only with its batch_sampler. Use lyd.collate.")
        return self.draw()


class BatchSteps:
    """A batch sampler with one empty step per batch, so that a `DataLoader` reads nothing itself.

    Accelerate's `skip_first_batches` builds a `DataLoader` from a loader's `batch_sampler` and `collate_fn`,
    and passes over the first steps. The loader's pass starts at the first step that is collated.
    """

    def __init__(self, loader: "Loader") -> None:
        self.sampler = EpochSampler(loader)
        self.batch_size = loader.batch_size
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        batches: Generator[Batch, None, None] | None = None
        position = 0

        def draw() -> Batch:
            nonlocal batches
            if batches is None:
                batches = self._loader._iterate(first=position)
            return next(batches)

        self._loader.collate_fn.draw = draw
        try:
            while position < len(self):
                yield []
                position += 1
            if batches is None:  # every batch was skipped
                batches = self._loader._iterate(first=position)
            next(batches, None)  # ends the pass
        finally:
            self._loader.collate_fn.draw = None
            if batches is not None:
                batches.close()
