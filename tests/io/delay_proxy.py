"""A proxy on loopback that holds each request back, as a distant server would."""

import asyncio
import contextlib
import multiprocessing
import socket
from typing import NamedTuple


class _End(asyncio.Protocol):
    """Passes what it receives on to `other`."""

    def __init__(self, other=None):
        self.other = other

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.other.write(data)

    def connection_lost(self, _):
        if self.other:
            self.other.close()


class _ClientEnd(_End):
    def __init__(self, port, delay, requests):
        super().__init__()
        self.port, self.delay, self.requests = port, delay, requests

    def connection_made(self, transport):
        # Python 3.10 starts to read after this call, even if the transport is paused by then.
        asyncio.get_running_loop().call_soon(transport.pause_reading)
        self.connecting = asyncio.create_task(self._connect(transport))

    async def _connect(self, transport):
        loop = asyncio.get_running_loop()
        self.other, _ = await loop.create_connection(lambda: _End(transport), "127.0.0.1", self.port)
        transport.resume_reading()

    def data_received(self, data):
        self.requests.value += data.startswith((b"GET ", b"HEAD "))
        asyncio.get_running_loop().call_later(self.delay, self.other.write, data)


def _serve(listener, port, delay, requests):
    async def serve():
        loop = asyncio.get_running_loop()
        server = await loop.create_server(
            lambda: _ClientEnd(port, delay, requests), sock=listener, backlog=1024
        )
        await server.serve_forever()

    asyncio.run(serve())


class Proxy(NamedTuple):
    url: str
    requests: object  # its `value` counts them
    pid: int


@contextlib.contextmanager
def delayed(port, delay=0.03):
    """Run a proxy for `port` in a process of its own."""
    context = multiprocessing.get_context("spawn")
    requests = context.RawValue("q")
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = context.Process(target=_serve, args=(listener, port, delay, requests), daemon=True)
        process.start()
        try:
            yield Proxy(f"http://127.0.0.1:{listener.getsockname()[1]}", requests, process.pid)
        finally:
            process.kill()
            process.join()
