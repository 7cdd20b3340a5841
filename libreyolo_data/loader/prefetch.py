"""Running jobs ahead on threads, and handing their results over in order."""

import atexit
import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, nullcontext
from queue import SimpleQueue
from time import monotonic
from typing import Any, TypeVar

import cv2

T = TypeVar("T")

_PATIENCE = 3  # seconds for threads to end, should they hang in a read


class _OpenCVThreads:
    """OpenCV's own pool, which costs a tenth of the speed when our threads already fill the cores."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may end a pass while this thread holds it
        self._users = 0
        self._before = 0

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


def refuse_after_fork(process: int) -> None:
    """Raise if this is not the `process` in which a pass began."""
    if os.getpid() != process:
        raise RuntimeError("This pass began before a fork, and its workers stayed behind. Iterate anew.")


class _Pool:
    """Threads that run jobs. Unlike those of a `ThreadPoolExecutor`, one stuck in a read cannot hold up an exit."""

    def __init__(self, count: int, stop: Callable[[], None], after_job: Callable[[], None] | None) -> None:
        self._after_job = after_job
        self._process = os.getpid()
        self._stop = stop
        self._is_closed = False
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._work, name="libreyolo-data", daemon=True) for _ in range(count)
        ]
        atexit.register(self.close)  # a thread that is inside a library when Python ends may crash it
        try:
            for thread in self._threads:
                thread.start()
        except BaseException:  # an interrupt must not leave the first ones running
            self.close()
            raise

    def submit(self, job: Callable[[], T]) -> Callable[[], T]:
        """Start `job`, and return what waits for its result. With no threads, that runs it."""
        if not self._threads:
            return job
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future.result

    def close(self) -> None:
        """Drop the jobs that have not begun, and wait a little for the others."""
        atexit.unregister(self.close)
        if os.getpid() != self._process:  # in a forked child, their locks may be held for good
            return
        self._is_closed = True
        self._stop()
        for _ in self._threads:
            self._jobs.put(None)
        deadline = monotonic() + _PATIENCE
        for thread in filter(threading.Thread.is_alive, self._threads):
            if thread is not threading.current_thread():  # the garbage collector may end a pass in any thread
                thread.join(max(deadline - monotonic(), 0))

    def _work(self) -> None:
        while (task := self._jobs.get()) and not self._is_closed:
            job, future = task
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)
            del task, job, future  # an idle thread must not keep a batch alive
            if self._after_job:
                self._after_job()


def prefetch(
    jobs: Iterator[Callable[[], T]],
    threads: int,
    ahead: int,
    stop: Callable[[], None],
    after_job: Callable[[], None] | None = None,
) -> Generator[T, None, None]:
    """Yield each job's result. A job's exception is raised in its turn.

    `ahead` jobs are drawn beyond the result that was last yielded. With no threads, each runs in its turn.
    Closing the generator calls `stop`, which should make running jobs end soon, and joins the threads.
    A thread calls `after_job` once it has handed a result over.
    """
    process = os.getpid()
    with (
        _OPENCV_THREADS.off() if threads > 1 else nullcontext(),
        closing(_Pool(threads, stop, after_job)) as pool,
    ):
        started = map(pool.submit, jobs)
        pending = deque(itertools.islice(started, ahead))
        while pending:
            result = pending.popleft()()
            pending.extend(itertools.islice(started, 1))
            yield result
            del result
            refuse_after_fork(process)


def in_background(items: Generator[T, None, None], ahead: int) -> Generator[T, None, None]:
    """Yield `items`, which one thread draws up to `ahead` early. None must not be among them."""
    steps = itertools.repeat(functools.partial(next, items, None))
    try:
        with closing(prefetch(steps, 1, ahead, lambda: None)) as results:
            while (item := next(results)) is not None:
                yield item
                del item
    finally:
        if not items.gi_running:  # type: ignore[attr-defined]  # if it is stuck, it closes when its thread ends
            items.close()
