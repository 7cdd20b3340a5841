"""Seeding the generators that a user's function may draw from, and giving them their state back."""

import contextlib
import random
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeVar

import cv2
import numpy as np

from .reachable import reachable

T = TypeVar("T")

_GLOBAL_GENERATORS = threading.RLock()  # all loaders of a process share them
_POLL = 0.05  # seconds between a waiting thread's looks at whether its pass has ended


def generators_of(function: object) -> list[Any]:
    """Return the generators that `function` holds, such as those of a pipeline that a lambda calls."""
    kinds: list[type] = [random.Random, np.random.RandomState, np.random.Generator]
    if torch := sys.modules.get("torch"):
        kinds.append(torch.Generator)
    found = [value for value in reachable(function) if issubclass(type(value), tuple(kinds))]
    return [generator for generator in found if not isinstance(generator, random.SystemRandom)]


@contextlib.contextmanager
def seeded(held: Sequence[Any], seed: int) -> Iterator[None]:
    """Seed the global generators and those that a function has `held`, each differently, for one call."""
    opencv_seed, torch_seed, *seeds = np.random.SeedSequence(seed).generate_state(4 + len(held)).tolist()
    with _GLOBAL_GENERATORS, contextlib.ExitStack() as undo:
        cv2.setRNGSeed(opencv_seed >> 1)  # it takes a signed number, and has no way to read its state
        if torch := sys.modules.get("torch"):
            _seed(torch.default_generator, torch_seed, undo)
        for generator, own_seed in zip([random, np.random, *held], seeds):
            _seed(generator, own_seed, undo)
        yield


def _seed(generator: Any, seed: int, undo: contextlib.ExitStack) -> None:
    if generator is random or isinstance(generator, random.Random):
        undo.callback(generator.setstate, generator.getstate())
        generator.seed(seed)
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        undo.callback(generator.set_state, generator.get_state(legacy=False))
        generator.seed(seed)
    elif isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        undo.callback(setattr, bits, "state", bits.state)
        bits.state = type(bits)(seed).state
    else:
        undo.callback(generator.set_state, generator.get_state())
        generator.manual_seed(seed)


class Gate:
    """Lets threads call a user's function only while the caller waits for a batch.

    Threads share the global generators with the caller's loop. If both drew at once, each would get some of
    the other's numbers.
    """

    def __init__(self, is_cancelled: Callable[[], bool]) -> None:
        self._is_cancelled = is_cancelled
        self._open = threading.Event()
        self._in_use = threading.Lock()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until the gate is open, and keep the caller from going on for as long as this lasts."""
        while not self._is_cancelled():
            if not self._open.wait(_POLL):
                continue
            with self._in_use:
                if self._open.is_set():
                    yield
                    return
        raise CancelledError

    def over(self, items: Generator[T, None, None]) -> Generator[T, None, None]:
        """Yield `items`, with the gate open while each is waited for. None must not be among them."""
        with contextlib.closing(items):
            while (item := self._wait_for(items)) is not None:
                yield item
                del item  # so that its memory can serve the next

    def _wait_for(self, items: Iterator[T]) -> T | None:
        self._open.set()
        try:
            item = next(items, None)
        finally:
            self._open.clear()
        with self._in_use:  # a call that has begun gives the generators their state back first
            return item
