"""Running jobs ahead on threads, and handing their results over in order."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import cv2

T = TypeVar("T")


class _OpenCVThreads:
    """OpenCV's own pool, which costs a tenth of the speed when our threads already fill the cores."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may end a pass while this thread holds it
        self._users = self._before = 0

    @contextmanager
    def off(self) -> Iterator[None]:
        """Turn it off until the last pass that asked for that has ended."""
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._before = cv2.getNumThreads()
                cv2.setNumThreads(1)
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    cv2.setNumThreads(self._before)


_OPENCV_THREADS = _OpenCVThreads()


def prefetch(
    jobs: Iterator[Callable[[], T]], workers: int, spare: int, stop: Callable[[], None]
) -> Generator[tuple[T, T | None], None, None]:
    """Yield each job's result, with the next one's if that is ready. A job's exception is raised in its turn.

    `spare` jobs beyond one per thread keep the threads busy while the job that is next in turn is slow.
    Closing the generator calls `stop`, which should make running jobs end soon, and joins the threads.
    """
    if workers == 0:
        for job in jobs:
            yield job(), None
        return
    with _OPENCV_THREADS.off() if workers > 1 else nullcontext():
        process = os.getpid()
        pool = ThreadPoolExecutor(workers, thread_name_prefix="libreyolo-data")
        try:
            pending: deque[Future[T]] = deque(map(pool.submit, itertools.islice(jobs, workers + spare)))
            while pending:
                result = pending.popleft().result()
                pending.extend(map(pool.submit, itertools.islice(jobs, 1)))
                yield result, _peek(pending)
                if os.getpid() != process:
                    raise RuntimeError(
                        "This pass began before a fork, and its threads stayed behind. Iterate anew."
                    )
        finally:
            if os.getpid() == process:  # in a forked child, their locks may be held for good
                stop()
                pool.shutdown(cancel_futures=True)


def _peek(pending: deque[Future[T]]) -> T | None:
    return pending[0].result() if pending and pending[0].done() and not pending[0].exception() else None
