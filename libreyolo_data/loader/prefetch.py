"""Running jobs ahead on threads, and handing their results over in order."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(
    jobs: Iterator[Callable[[], T]], workers: int, stop: Callable[[], None]
) -> Generator[tuple[T, T | None], None, None]:
    """Yield each job's result, with the next one's if that is ready. A job's exception is raised in its turn.

    Closing the generator calls `stop`, which should make running jobs end soon, and joins the threads.
    """
    if workers == 0:
        for job in jobs:
            yield job(), None
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="libreyolo-data")
    try:
        pending: deque[Future[T]] = deque(map(pool.submit, itertools.islice(jobs, workers + 1)))
        while pending:
            pending.extend(map(pool.submit, itertools.islice(jobs, 1)))
            yield pending.popleft().result(), _peek(pending)
    finally:
        stop()
        pool.shutdown(cancel_futures=True)


def _peek(pending: deque[Future[T]]) -> T | None:
    return pending[0].result() if pending and pending[0].done() and not pending[0].exception() else None
