"""Output blocks in the caller's hands. A block goes back to the workers once no process can read its batch."""

import os
import weakref

import numpy as np
from numpy.typing import NDArray

from .blocks import Block
from .shared_state import FREE, LENT, SharedState

_SEEN_BY_CALLER: set[Block] = set()


def _unshare_batches() -> None:
    for block in list(_SEEN_BY_CALLER):
        block.unshare()


# After a fork, neither process may see what the other writes into a batch. Mapping every batch privately would
# do that too, but would fault its pages in anew each time. With no batch lent, this does nothing.
os.register_at_fork(before=_unshare_batches)


class Lender:
    """Lends up to `limit` of the output blocks.

    Args:
        reaches_caller: Whether the caller gets the arrays themselves, and not copies on a GPU.
    """

    def __init__(self, shared: SharedState, limit: int, reaches_caller: bool) -> None:
        self._shared = shared
        self._limit = limit
        self._reaches_caller = reaches_caller
        self._owner = os.getpid()
        self._with_forks: list[int] = []  # blocks that only forked processes still refer to

    def lend(self, number: int) -> tuple[NDArray[np.uint8], bool]:
        """Return the bytes of a block, and whether they are lent. Past the limit, they are a copy."""
        for _ in range(len(self._with_forks)):
            self.take_back(self._with_forks.pop(0))
        states = self._shared.states
        block = self._shared.outputs[number]
        memory = block.memory()
        if bytes(states).count(LENT) >= self._limit:
            copy = memory.copy()
            states[number] = FREE
            return copy, False
        states[number] = LENT
        if self._reaches_caller:
            _SEEN_BY_CALLER.add(block)
        # A batch that outlives its loader should keep its own block, and not all the others.
        weakref.finalize(memory, _release, weakref.ref(self), number, block, block.hold()).atexit = False
        return memory, True

    def take_back(self, number: int) -> None:
        """Free a block, unless a process that was forked while it was lent may still read it."""
        if self._owner != os.getpid():
            return
        if self._shared.outputs[number].is_held():
            self._with_forks.append(number)
        else:
            self._shared.states[number] = FREE


def _release(reference: weakref.ref[Lender], number: int, block: Block, hold: int) -> None:
    _SEEN_BY_CALLER.discard(block)
    os.close(hold)
    if lender := reference():
        lender.take_back(number)
