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
    jobs: Iterator[Callable[[], T]], threads: int, ahead: int, stop: Callable[[], None]
) -> Generator[tuple[T, T | None], None, None]:
    """Yield each job's result, with the next one's if that is ready. A job's exception is raised in its turn.

    `ahead` jobs are drawn beyond the result that was last yielded. With no threads, each runs in its turn.
    Closing the generator calls `stop`, which should make running jobs end soon, and joins the threads.
    """
    process, pool = os.getpid(), ThreadPoolExecutor(max(threads, 1), thread_name_prefix="libreyolo-data")
    started: Iterator[Future[T] | Callable[[], T]] = map(pool.submit, jobs) if threads else jobs
    with _OPENCV_THREADS.off() if threads > 1 else nullcontext():
        try:
            pending = deque(itertools.islice(started, ahead))
            while pending:
                result = first.result() if isinstance(first := pending.popleft(), Future) else first()
                pending.extend(itertools.islice(started, 1))
                yield result, _peek(pending[0]) if pending else None
                if os.getpid() != process:
                    raise RuntimeError(
                        "This pass began before a fork, and its workers stayed behind. Iterate anew."
                    )
        finally:
            if os.getpid() == process:  # in a forked child, their locks may be held for good
                stop()
                pool.shutdown(cancel_futures=True)


def _peek(job: Future[T] | Callable[[], T]) -> T | None:
    return job.result() if isinstance(job, Future) and job.done() and not job.exception() else None
