"""A bucket of SeaweedFS on loopback, behind 30 ms of delay, beside the same files in a folder.

The server and the proxy take their share of this machine's cores, which is reported beside each ratio.
"""

import json
import shutil
import socket
import statistics
import subprocess
import time
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest

import libreyolo_data as lyd
from tests.io.delay_proxy import delayed

from .contenders import BATCH
from .data import _coco_tiny, labelled, real, repeat
from .race import ROUNDS

KEYS = {"key": "dummy-key", "secret": "dummy-secret"}
IMAGES = 4096  # more than the store keeps in memory
WARM_BATCHES = 32


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Bucket:
    def __init__(self, direct, proxy, server):
        self.direct, self.proxy = direct, proxy
        self.options = {**KEYS, "endpoint_url": proxy.url}
        self._processes = [psutil.Process(server.pid), psutil.Process(proxy.pid)]

    def upload(self, source):
        """Copy the dataset of a YAML, and return the URL of the copy."""
        root = Path(source).parent
        Path(source).write_text(Path(source).read_text().replace(f"path: {root}\n", ""))
        files = [path for path in root.rglob("*") if path.is_file()]
        keys = [f"bucket/{path.relative_to(root.parent)}" for path in files]
        for first in range(0, len(files), 256):
            group = slice(first, first + 256)
            self.direct.pipe(dict(zip(keys[group], map(Path.read_bytes, files[group]))), batch_size=16)
        return f"s3://bucket/{root.name}/data.yaml"

    def cpu_seconds(self):
        """Those of the server and the proxy."""
        return sum(sum(process.cpu_times()[:2]) for process in self._processes)


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    s3fs = pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS, which conda-forge has")
    root = tmp_path_factory.mktemp("seaweed")
    credentials = [{"accessKey": KEYS["key"], "secretKey": KEYS["secret"]}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]}
    (root / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("master", "volume", "filer", "s3")
    ports = {f"{name}.port{kind}": _free_port() for name in services for kind in ("", ".grpc")}
    command = [
        "weed",
        "server",
        f"-dir={root}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
    ]
    command += ["-s3", f"-s3.config={root}/s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256"]
    command += ["-volume.max=64", *(f"-{name}={port}" for name, port in ports.items())]
    with pytest.MonkeyPatch.context() as patch, open(root / "log", "w") as log:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("LIBREYOLO_DATA_CACHE", str(root / "cache"))
        server = subprocess.Popen(command, cwd=root, stdout=log, stderr=log)
        try:
            _wait_for(ports["s3.port"])
            direct = s3fs.S3FileSystem(**KEYS, endpoint_url=f"http://127.0.0.1:{ports['s3.port']}")
            direct.mkdir("bucket")
            with delayed(ports["s3.port"]) as proxy:
                yield Bucket(direct, proxy, server)
        finally:
            server.kill()
            server.wait()
    shutil.rmtree(root)


def _wait_for(port):
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail("SeaweedFS did not start")


def _epoch(bucket, dataset):
    """Time a new loader's first epoch, from when its workers have started. No image comes from memory."""
    loader = lyd.Loader(dataset, BATCH, 640, cache=None)
    before = bucket.proxy.requests.value
    batches = iter(loader)
    for _ in range(WARM_BATCHES):
        next(batches)
    start, server_start = time.perf_counter(), bucket.cpu_seconds()
    images = sum(len(batch.images) for batch in batches)
    seconds = time.perf_counter() - start
    server_share = (bucket.cpu_seconds() - server_start) / seconds / len(psutil.Process().cpu_affinity())
    loader.close()
    requests = (bucket.proxy.requests.value - before) / len(dataset)
    return {"images/s": images / seconds, "server's share": server_share, "requests an image": requests}


def _medians(rounds):
    return {key: round(statistics.median(each[key] for each in rounds), 2) for key in rounds[0]}


def test_loading(benchmark, bucket, tmp_path):
    source = _coco_tiny(tmp_path / "photos", IMAGES)
    remote = lyd.load(bucket.upload(source), storage_options=bucket.options)
    local = lyd.load(source)
    ours, theirs = [], []
    benchmark.pedantic(
        lambda: ours.append(_epoch(bucket, remote)),
        setup=lambda: theirs.append(_epoch(bucket, local)),
        rounds=ROUNDS,
    )
    ratio = _medians(ours)["images/s"] / _medians(theirs)["images/s"]
    benchmark.extra_info.update(folder=_medians(theirs), bucket=_medians(ours) | {"ratio": round(ratio, 2)})
    assert ratio >= 0.8


def test_opening(benchmark, bucket, tmp_path):
    photo = tmp_path / "small.jpg"  # opening reads no image
    cv2.imwrite(str(photo), np.zeros((32, 32, 3), np.uint8))
    texts = [text for _, text in labelled(real("coco128", "images"), real("coco128", "labels")) if text]
    source = repeat(tmp_path / "labels", [(photo, text) for text in texts], 20_000)
    url = bucket.upload(source)
    before = bucket.cpu_seconds()
    dataset = benchmark.pedantic(lambda: lyd.load(url, storage_options=bucket.options), rounds=1)
    seconds = benchmark.stats["max"]
    server_seconds = bucket.cpu_seconds() - before
    benchmark.extra_info["bucket"] = {
        "seconds": round(seconds, 1),
        "server's CPU s": round(server_seconds, 1),
    }
    assert len(dataset.index.objects.values) == len(lyd.load(source).index.objects.values)
    assert seconds < 30
