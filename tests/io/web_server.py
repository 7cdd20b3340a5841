"""A web server on loopback that can be slow, plain or faulty."""

import contextlib
import re
import socket
import struct
import threading
import time
from email.utils import formatdate
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes = b""


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def list_directory(self, path):
        return super().list_directory(path) if self.server.lists else self.send_error(404)

    def translate_path(self, path):
        name, _, project = path.partition("?project=")  # this query chooses a folder
        return super().translate_path(f"/{project}{name}" if project else name)

    def send_header(self, name, value):
        if name != "Last-Modified":
            super().send_header(name, value)

    def end_headers(self):
        path = Path(self.translate_path(self.path))
        for name, value in self.server.validators(self.command, path).items() if path.is_file() else ():
            super().send_header(name, value)
        super().end_headers()

    def do_HEAD(self):
        self._arrive()
        super().do_HEAD()

    def _arrive(self):
        server = self.server
        server.requests.append(self.path)
        server.authorization = self.headers.get("Authorization")
        server.waiting.append(self)
        if len(server.waiting) == 1:
            server.rounds += 1
        time.sleep(server.delay)
        server.waiting.remove(self)

    def do_GET(self):
        self._arrive()
        path = Path(self.translate_path(self.path))
        faults = self.server.faults
        fault = next(faults.get(f"{path.parent.name}/{path.name}") or faults.get(path.name, iter(())), None)
        if isinstance(fault, int):
            self.send_error(fault)
        elif isinstance(fault, Answer):
            self.send_response(fault.status)
            for name, value in {"Content-Length": len(fault.body), **fault.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(fault.body)
        elif isinstance(fault, tuple):  # headers and a body, which ends with the connection
            self.send_response(200)
            for name, value in {"Content-Type": "text/html", "Connection": "close", **fault[0]}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(fault[1])
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        elif path.is_file():
            self._send(path.read_bytes(), fault)
        else:
            super().do_GET()

    def _send(self, data, fault):
        asked = self.server.has_ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked and not data:
            return self.send_error(416)
        self.send_response(206 if asked else 200)
        if asked:
            start, stop = int(asked[1]), min(int(asked[2]) + 1, len(data))
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
            data = data[start:stop]
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if fault else data)
        if fault == "stall":
            time.sleep(1)
        self.close_connection = bool(fault)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    lists = True
    has_ranges = True
    delay = 0
    rounds = 0  # requests that found no other waiting, and so cost their client a whole delay

    @staticmethod
    def validators(method, path):
        """Return the headers that tell a file's version."""
        return {"Last-Modified": formatdate(path.stat().st_mtime, usegmt=True)}

    def handle_error(self, *_):
        pass


@contextlib.contextmanager
def serving(folder):
    """Yield a server of `folder`. Its `faults` has, by file name, an iterator of what goes wrong next."""
    with _Server(("127.0.0.1", 0), lambda *each: _Handler(*each, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.waiting, server.faults = [], [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
