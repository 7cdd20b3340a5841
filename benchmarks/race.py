"""Running contenders side by side, each in a process of its own so that none can slow or patch another."""

import contextlib
import multiprocessing
import os
import re
import signal
import statistics
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import psutil

ROUNDS = int(os.environ.get("LIBREYOLO_BENCH_ROUNDS", 3))
_SETTLE = 0.5  # seconds for a peer's workers to finish prefetching before the next contender starts


def _serve(pipe, make):
    warnings.simplefilter("ignore")
    multiprocessing.set_start_method("fork", force=True)  # what torch's workers use in a normal script
    run = make()
    while pipe.recv():
        start = time.perf_counter()
        result = run()
        pipe.send({"seconds": time.perf_counter() - start, **result})


def memory_mb(process):
    """Its share of the pages that no file backs. Mapped libraries would depend on who else has them open."""
    rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollup))) / 1024


@dataclass
class Contender:
    name: str
    make: object
    results: list = field(default_factory=list)
    peak_mb: float = 0.0
    freezes: bool = (
        False  # its workers are suspended between its rounds, and so neither disturb nor work ahead
    )

    def __enter__(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self.make))
        self._process.start()
        theirs.close()
        return self

    def _signal_workers(self, number):
        for worker in psutil.Process(self._process.pid).children(True) if self.freezes else ():
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.send_signal(number)

    def __exit__(self, *_):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._signal_workers(signal.SIGKILL)
        if self.freezes:
            self._process.kill()
        with contextlib.suppress(OSError):
            self._pipe.send(False)
        self._process.join(20)
        self._process.kill()

    def warm_up(self):
        """Run once untimed, sampling the memory of the process and its workers (shared pages count once)."""
        self._pipe.send(True)
        root = psutil.Process(self._process.pid)
        while not self._pipe.poll(0.1):
            with contextlib.suppress(psutil.Error, OSError):
                used = sum(map(memory_mb, (root, *root.children(True))))
                self.peak_mb = max(self.peak_mb, used)
        self._pipe.recv()
        self._signal_workers(signal.SIGSTOP)

    def run(self):
        self._signal_workers(signal.SIGCONT)
        self._pipe.send(True)
        self.results.append(self._pipe.recv())
        self._signal_workers(signal.SIGSTOP)

    @property
    def rate(self):
        return statistics.median(result["images"] / result["seconds"] for result in self.results)


def race(benchmark, ours, *, freeze=(), **peers):
    """Time `ours` with pytest-benchmark, with a round of every peer before each of its own.

    `freeze` names the peers that would prefetch for longer than the pause between rounds.
    Returns the contenders by name.
    """
    with contextlib.ExitStack() as stack:
        field = {}
        for name, make in {**peers, "ours": ours}.items():
            field[name] = stack.enter_context(Contender(name, make, freezes=name in freeze))
            field[name].warm_up()

        def run_peers():
            for name in peers:
                time.sleep(_SETTLE)
                field[name].run()
            time.sleep(_SETTLE)

        benchmark.pedantic(field["ours"].run, setup=run_peers, rounds=ROUNDS)
    for name, contender in field.items():
        extras = {
            key: round(value, 2)
            for key, value in contender.results[-1].items()
            if key not in ("images", "seconds")
        }
        ratio = {} if name == "ours" else {"ratio": round(field["ours"].rate / contender.rate, 2)}
        benchmark.extra_info[name] = (
            {"images/s": round(contender.rate), "peak MB": round(contender.peak_mb)} | ratio | extras
        )
    return field
