"""Starting this package's modules as processes of their own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_PACKAGE_PARENT = str(Path(__file__).parents[3])
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def can_start_python() -> bool:
    """Return whether there is an interpreter to start. A frozen application has none."""
    return bool(sys.executable) and not getattr(sys, "frozen", False)


def forks_workers() -> bool:
    """Return whether a loader's workers are forked from one process. Otherwise each is started on its own."""
    way = os.environ.get("LIBREYOLO_DATA_WORKERS", "").strip().lower()
    if way not in ("", "spawn"):
        raise ValueError(f"LIBREYOLO_DATA_WORKERS must be spawn, or not set, and not {way!r}.")
    return sys.platform == "linux" and not way


def start_module(
    module: str, arguments: Sequence[object], stdin: int = subprocess.DEVNULL, descriptors: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """Run the `main` of a module, with this process's libraries and in a process group of its own.

    Except on Windows, it inherits `descriptors`.
    """
    python = sys.executable
    environment = os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(_import_path())}
    # The working directory is left out of its path, since a file there may have the name of a library.
    code = "import sys; sys.path[:] = filter(None, sys.path); import importlib, os; "
    options: dict[str, Any]
    if sys.platform == "win32":
        options = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        if (
            sys.prefix != sys.base_prefix
        ):  # a venv's python.exe only starts another, so skip it as multiprocessing does
            environment["__PYVENV_LAUNCHER__"] = python
            python = getattr(sys, "_base_executable", python)
    else:
        options = {"pass_fds": descriptors}
        code += "os.setpgrp(); "
    code += "importlib.import_module(sys.argv[1]).main(*sys.argv[2:])"
    command = [python, f"-Xutf8={sys.flags.utf8_mode}", "-c", code, module, *map(str, arguments)]
    with _job_signals_blocked():
        return subprocess.Popen(command, stdin=stdin, env=environment, **options)


def start_with_channel(
    module: str, argument: str, channel: socket.socket, descriptors: Sequence[int]
) -> subprocess.Popen[bytes]:
    """Run a module's `main` with `argument`, and with a second one that `received_channel` takes."""
    arguments = [argument, channel.fileno()]
    if sys.platform == "win32":
        process = start_module(module, arguments, subprocess.PIPE)
        assert process.stdin is not None
        with contextlib.suppress(OSError), process.stdin:  # if it has ended already, waiting for it tells
            process.stdin.write(channel.share(process.pid))
        return process
    return start_module(module, arguments, descriptors=[channel.fileno(), *descriptors])


def received_channel(descriptor: str) -> socket.socket:
    """Return the channel that this process was started with."""
    if sys.platform == "win32":
        return socket.fromshare(sys.stdin.buffer.read())
    return socket.socket(fileno=int(descriptor))


def _import_path() -> list[str]:
    """Return `sys.path` as it was meant when the imports ran. The working directory may have changed since."""
    folders = []
    for entry in map(str, sys.path):
        if os.path.isabs(entry):
            folders.append(entry)
        elif entry:
            # An entry's finder remembers the folder that it stood for.
            folders.append(getattr(sys.path_importer_cache.get(entry), "path", ""))
        elif _PACKAGE_PARENT not in sys.path:
            # The empty entry follows the working directory, where this package may have been found.
            folders.append(_PACKAGE_PARENT)
    return [folder for folder in folders if os.path.isabs(folder)]


@contextlib.contextmanager
def _job_signals_blocked() -> Iterator[None]:
    """Keep what a scheduler sends to a whole job from a child that is started in here, from its first moment.

    The trainer may still want batches before it saves and stops. A child ends when its trainer does.
    """
    with contextlib.ExitStack() as undo:
        if hasattr(signal, "pthread_sigmask"):
            numbers = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
            before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield
