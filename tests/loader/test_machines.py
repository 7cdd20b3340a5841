"""Two machines, each with its own cache, train from one bucket."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..helpers import free_port
from ..io import services


@pytest.mark.skipif(
    sys.platform == "win32", reason="torchrun's store needs libuv, which Windows' torch lacks"
)
@pytest.mark.parametrize("name", ["set/data.yaml", pytest.param("set.zip", marks=pytest.mark.slow)])
def test_two_machines_train_resume_and_score(shapes_yaml, tmp_path, name):
    root = Path(shapes_yaml).parent
    port = free_port()
    with contextlib.contextmanager(services.s3)(tmp_path) as bucket, contextlib.ExitStack() as running:
        for file in filter(Path.is_file, root.rglob("*")):
            bucket.put(f"set/{file.relative_to(root).as_posix()}", file.read_bytes())
        bucket.put("set.zip", Path(shutil.make_archive(str(tmp_path / "set"), "zip", root)).read_bytes())
        machines = []
        for node in range(2):
            command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
            command += ["--nproc-per-node=1", "--master-addr=127.0.0.1", f"--master-port={port}"]
            command += ["-m", "tests.loader.machines", f"{bucket.url}/{name}", json.dumps(bucket.options)]
            environment = os.environ | {
                "LIBREYOLO_DATA_CACHE": str(tmp_path / f"cache{node}"),
                "PYTHONPATH": str(Path(__file__).parents[2]),
                "AWS_EC2_METADATA_DISABLED": "true",
                "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
            }
            machines.append(subprocess.Popen(command, cwd=tmp_path, env=environment))
            running.callback(machines[-1].terminate)
        assert [machine.wait(240) for machine in machines] == [0, 0]

    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert (first["machine"], second["machine"]) == ("0", "1")
    for epoch in (slice(0, 5), slice(5, 10)):
        shown = [row for step in first["steps"][epoch] + second["steps"][epoch] for row in step]
        assert sorted(shown) == list(range(40))
    for seen in (first, second):
        assert seen["steps with a break"] == seen["steps"]
        assert seen["weights with a break"] == seen["weights"] == first["weights"]
        assert seen["mAP"] == pytest.approx(1)
    assert sorted(first["scored"] + second["scored"]) == list(range(10))
    assert all(any((tmp_path / f"cache{node}").rglob("*.data")) for node in range(2))
