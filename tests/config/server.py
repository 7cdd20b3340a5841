"""A loopback file server that honours ranges, and can be told to misbehave."""

import contextlib
import http.server
import io
import threading
import zipfile
import zlib

DATE = "Mon, 01 Jan 2024 00:00:00 GMT"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers["Range"]))
        fault = server.faults.pop(0) if server.faults else None
        if self.path not in server.files or fault == 503:
            return self.send_error(fault or 404)
        data = server.files[self.path]
        tag = f'"{zlib.crc32(data)}"'
        version = DATE if server.is_weak else tag  # a weak tag never matches `If-Range`
        start = int(self.headers["Range"][6:-1]) if self.headers["If-Range"] == version else 0
        server.statuses.append(206 if start else 200)
        self.send_response(server.statuses[-1])
        self.send_header("ETag", f"W/{tag}" if server.is_weak else tag)
        self.send_header("Last-Modified", DATE)
        self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(data[start : (start + len(data)) // 2] if fault else data[start:])
        if fault == "stall":
            server.released.wait(30)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.requests, server.released = {}, [], [], threading.Event()
        server.statuses = []
        server.is_weak = False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
