"""Keeping one set of predictions for each image, on this rank and over all."""

from typing import Any, Generic, TypeVar

import torch

Found = TypeVar("Found")


class Collection(Generic[Found]):
    """The latest predictions of each sample."""

    def __init__(self, distributed: bool) -> None:
        self._distributed = distributed
        self._found: dict[int, Found] = {}
        # How often the ranks had gathered when each sample was added. In a second epoch it may go to another
        # rank, and this tells which of the two has the later predictions.
        self._ages: dict[int, int] = {}
        self._gatherings = 0

    @property
    def has_other_ranks(self) -> bool:
        """Whether `gather` must be called by other processes too."""
        return self._distributed and torch.distributed.is_available() and torch.distributed.is_initialized()

    def put(self, sample: int, found: Found) -> None:
        """Keep a sample's predictions, in place of any earlier ones."""
        self._found[sample] = found
        self._ages[sample] = self._gatherings

    def pop(self, sample: int) -> Found:
        """Return a sample's predictions, and forget them."""
        del self._ages[sample]
        return self._found.pop(sample)

    def __contains__(self, sample: int) -> bool:
        return sample in self._found

    def clear(self) -> None:
        """Forget this rank's predictions."""
        self._found = {}
        self._ages = {}

    def gather(self) -> dict[int, Found]:
        """Return the predictions of all ranks by sample, the same on each."""
        if not self.has_other_ranks:
            return self._found
        parts: list[Any] = [None] * torch.distributed.get_world_size()
        with torch.inference_mode(False):  # gloo fills its buffers from a thread that is not in this mode
            torch.distributed.all_gather_object(parts, (self._found, self._ages))
        self._gatherings += 1
        latest: dict[int, Found] = {}
        latest_ages: dict[int, int] = {}
        for found, ages in parts:
            for sample, age in ages.items():
                if age > latest_ages.get(sample, -1):
                    latest[sample] = found[sample]
                    latest_ages[sample] = age
        return latest
