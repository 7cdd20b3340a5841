"""Output blocks in the caller's hands. A block goes back to the workers once no process can read its batch."""

import os
import weakref
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .blocks import Block
from .files import above_standard_streams
from .shared_state import FREE, LENT, SharedState


@dataclass(eq=False)
class _Loan:
    """A block that holds a batch of the caller's.

    If the caller forks meanwhile, the loan gets a pipe. Each process that has the batch keeps the writing end
    open, so the reading end shows when the last has let go.
    """

    number: int
    block: Block
    pipe: list[int] = field(default_factory=list)

    def is_with_forks(self) -> bool:
        """Whether a forked process still has the batch, which this one has let go."""
        try:
            if self.pipe:
                os.read(self.pipe[0], 1)
        except BlockingIOError:
            return True
        return False


_SEEN_BY_CALLER: set[_Loan] = set()


def _before_fork() -> None:
    """After a fork, neither process may see what the other writes into a batch, or what a worker does.

    Mapping every batch privately would do that too, but would fault its pages in anew each time.
    """
    for loan in list(_SEEN_BY_CALLER):
        loan.block.unshare()
        if not loan.pipe:
            with above_standard_streams():
                loan.pipe += os.pipe()
            os.set_blocking(loan.pipe[0], False)
            weakref.finalize(loan, os.close, loan.pipe[0]).atexit = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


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
        self._with_forks: list[_Loan] = []  # those that only forked processes still refer to

    def lend(self, number: int) -> tuple[NDArray[np.uint8], bool]:
        """Return the bytes of a block, and whether they are lent. Past the limit, they are a copy."""
        for _ in range(len(self._with_forks)):
            self.take_back(self._with_forks.pop(0))
        states = self._shared.states
        loan = _Loan(number, self._shared.outputs[number])
        memory = loan.block.memory()
        if bytes(states).count(LENT) >= self._limit:
            copy = memory.copy()
            states[number] = FREE
            return copy, False
        states[number] = LENT
        if self._reaches_caller:
            _SEEN_BY_CALLER.add(loan)
        # A batch that outlives its loader should keep its own block, and not all the others.
        weakref.finalize(memory, _release, weakref.ref(self), loan).atexit = False
        return memory, True

    def take_back(self, loan: _Loan) -> None:
        """Free a block, unless a process that was forked while it was lent may still read it."""
        if self._owner != os.getpid():
            return
        if loan.is_with_forks():
            self._with_forks.append(loan)
        else:
            self._shared.states[loan.number] = FREE


def _release(reference: "weakref.ref[Lender]", loan: _Loan) -> None:
    _SEEN_BY_CALLER.discard(loan)
    if loan.pipe:
        os.close(loan.pipe[1])
    if lender := reference():
        lender.take_back(loan)
