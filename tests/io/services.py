"""A server on loopback for each driver that the manual names. Each function yields a `Service`."""

import asyncio
import base64
import contextlib
import hashlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from .web_server import serving

PASSWORD = "dummy/pass@word"
_WRITTEN_PASSWORD = "dummy/pass%40word"
_PAGE = 4  # entries in one page of a mock's listing


class Service(NamedTuple):
    url: str
    options: dict
    put: Callable[[str, bytes], object]  # uploads a file, by its path below `url`
    listed: list | None = None  # the folders that were listed, if the server counts them


def _writer(root):
    """Return a `put` whose files are old enough for their times to be sure, each newer than the last."""
    times = itertools.count(1_700_000_000)

    def put(name, data):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
        os.utime(root / name, (next(times),) * 2)

    return put


def http(root):
    with serving(root) as server:
        yield Service(server.url, {}, _writer(root))


def s3(_):
    """moto."""
    boto3 = pytest.importorskip("boto3")
    pytest.importorskip("s3fs")
    moto = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    endpoint = f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
    keys = {"aws_access_key_id": "dummy-key", "aws_secret_access_key": PASSWORD}
    direct = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
    direct.create_bucket(Bucket="services")
    # moto keeps its buckets in this process, so a new server starts with what the last one held.
    boto3.resource("s3", "us-east-1", endpoint_url=endpoint, **keys).Bucket("services").objects.delete()
    options = {"key": "dummy-key", "secret": PASSWORD, "endpoint_url": endpoint}
    yield Service(
        "s3://services", options, lambda name, data: direct.put_object(Bucket="services", Key=name, Body=data)
    )
    moto.stop()


def az(root):
    """Azurite, Microsoft's emulator."""
    pytest.importorskip("adlfs")
    if not shutil.which("azurite-blob"):
        pytest.skip("needs Azurite on the path: npm install azurite")
    from azure.storage.blob import ContainerClient

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    key = base64.b64encode(PASSWORD.encode()).decode()
    command = [shutil.which("azurite-blob"), "--blobHost=127.0.0.1", f"--blobPort={port}", "--silent"]
    command += ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]
    server = subprocess.Popen(command, cwd=root, env=os.environ | {"AZURITE_ACCOUNTS": f"dummy:{key}"})
    try:
        _wait_for(port)
        connection = f"AccountName=dummy;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/dummy"
        direct = ContainerClient.from_connection_string(connection, "services")
        direct.create_container()
        options = {"connection_string": connection}
        yield Service(
            "az://services", options, lambda name, data: direct.upload_blob(name, data, overwrite=True)
        )
    finally:
        server.kill()
        server.wait()


def _wait_for(port):
    for _ in range(600):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    pytest.fail("The server did not start")


def ftp(root):
    """pyftpdlib."""
    pytest.importorskip("pyftpdlib")
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    listed = []

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0

        def ftp_MLSD(self, path):
            listed.append(self.fs.fs2ftp(path).strip("/"))
            return super().ftp_MLSD(path)

    Handler.authorizer.add_user("ann", PASSWORD, str(root))
    (root / "withheld").mkdir()
    Handler.authorizer.override_perm("ann", str(root / "withheld"), "e")
    server = FTPServer(("127.0.0.1", 0), Handler, IOLoop())
    ending = threading.Event()

    def serve():
        while not ending.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    threading.Thread(target=serve, daemon=True).start()
    yield Service(f"ftp://ann:{_WRITTEN_PASSWORD}@127.0.0.1:{server.address[1]}", {}, _writer(root), listed)
    ending.set()


def sftp(root):
    """AsyncSSH."""
    pytest.importorskip("paramiko")
    asyncssh = pytest.importorskip("asyncssh")

    class Server(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, user, password):
            return password == PASSWORD

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=Server,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(root)),
            gss_host=None,
        )

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    server = asyncio.run_coroutine_threadsafe(listen(), loop).result()
    options = {"look_for_keys": False, "allow_agent": False}
    yield Service(f"sftp://ann:{_WRITTEN_PASSWORD}@127.0.0.1:{server.get_port()}", options, _writer(root))
    loop.call_soon_threadsafe(server.close)


class _Mock(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        self.answer(unquote(url.path), dict(parse_qsl(url.query)))

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def send_file(self, data, headers):
        if "Range" not in self.headers:
            return self.reply(200, data, headers)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        last = min(last, len(data) - 1)
        self.reply(
            206, data[first : last + 1], headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
        )

    def names_in(self, prefix):
        """Return the files and folders that start so. A folder's name ends in a slash."""
        rests = [name.removeprefix(prefix) for name in self.server.files if name.startswith(prefix)]
        return sorted({prefix + "".join(rest.partition("/")[:2]) for rest in rests})


@contextlib.contextmanager
def _mocked(handler):
    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.files, server.listed = {}, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class _Google(_Mock):
    """`objects.list` and `objects.get` of the JSON API, for a bucket that keeps no old generations."""

    def answer(self, path, query):
        _, is_object, name = path.partition("/b/services/o/")
        if path.endswith("/b/services/o"):
            return self.reply(200, self.page(query))
        if path.endswith("/b/services"):
            return self.reply(200, {"kind": "storage#bucket", "name": "services"})
        generation, data = self.server.files.get(name, (None, b""))
        if not (is_object and generation) or query.get("generation", generation) != generation:
            return self.reply(404, {"error": {"code": 404, "message": "No such object"}})
        if query.get("alt") == "media":
            return self.send_file(data, {"x-goog-generation": generation})
        self.reply(200, self.resource(name))

    def resource(self, name):
        generation, data = self.server.files[name]
        return {"bucket": "services", "name": name, "size": str(len(data)), "generation": generation}

    def page(self, query):
        names = self.names_in(query.get("prefix", ""))
        start = int(query.get("pageToken", 0))
        if not start and query.get("maxResults") != "1":
            self.server.listed.append(query.get("prefix", "").strip("/"))
        shown = names[start : start + _PAGE]
        page = {
            "kind": "storage#objects",
            "prefixes": [name for name in shown if name.endswith("/")],
            "items": [self.resource(name) for name in shown if not name.endswith("/")],
            "nextPageToken": str(start + _PAGE) if start + _PAGE < len(names) else None,
        }
        return {key: value for key, value in page.items() if value}


def gs(_):
    """A mock."""
    pytest.importorskip("gcsfs")
    generations = itertools.count(1_700_000_000_000_000)
    with _mocked(_Google) as server:

        def put(name, data):
            server.files[name] = str(next(generations)), data

        options = {"token": "anon", "project": "dummy", "endpoint_url": server.url}
        yield Service("gs://services", options, put, server.listed)


class _Hub(_Mock):
    """The `tree` and `resolve` endpoints. All but text is a large file, which lies on another host."""

    def answer(self, path, query):
        if path.startswith("/storage/"):
            return self.send_file(self.server.files[path.removeprefix("/storage/")], {"ETag": '"its-own"'})
        if self.headers.get("Authorization") != "Bearer dummy-token":
            return self.reply(401, {})
        if "/resolve/main/" in path:
            return self.resolve(path.partition("/resolve/main/")[2])
        if "/tree/main" in path:
            return self.tree(path.partition("/tree/main")[2].strip("/"), int(query.get("cursor", 0)))
        self.reply(200, {"id": "me/set"})

    def resolve(self, name):
        if name not in self.server.files:
            return self.reply(404, {}, {"X-Error-Code": "EntryNotFound"})
        row = self.row(name)
        if "lfs" not in row:
            return self.send_file(self.server.files[name], {"ETag": f'"{row["oid"]}"'})
        self.reply(302, b"", {"Location": f"/storage/{name}", "X-Linked-ETag": f'"{row["lfs"]["oid"]}"'})

    def row(self, name):
        if name.endswith("/"):
            return {"type": "directory", "path": name[:-1], "oid": "0", "size": 0}
        data = self.server.files[name]
        row = {"type": "file", "path": name, "oid": hashlib.sha1(data).hexdigest(), "size": len(data)}
        if not name.endswith((".txt", ".yaml")):
            row["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
        return row

    def tree(self, folder, start):
        names = self.names_in(f"{folder}/" if folder else "")
        if not names:
            return self.reply(404, {}, {"X-Error-Code": "EntryNotFound"})
        if not start:
            self.server.listed.append(folder)
        following = f"{self.server.url}{urlsplit(self.path).path}?cursor={start + _PAGE}"
        link = {"Link": f'<{following}>; rel="next"'} if start + _PAGE < len(names) else {}
        self.reply(200, [self.row(name) for name in names[start : start + _PAGE]], link)


def hf(_):
    """A mock."""
    constants = pytest.importorskip("huggingface_hub.constants")
    with _mocked(_Hub) as server, pytest.MonkeyPatch.context() as patch:
        # The environment's timeout may be too long for a socket on Windows. Workers read it anew.
        patch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
        patch.setenv("HF_HUB_ETAG_TIMEOUT", "10")
        options = {"endpoint": server.url, "token": "dummy-token"}
        yield Service("hf://datasets/me/set", options, server.files.__setitem__, server.listed)
