"""Starts a server, and speaks to it."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

Body = dict[str, Any]
_LOOPBACK = "127.0.0.1"


class Client:
    def __init__(self, address: str) -> None:
        self._address = address

    @contextlib.contextmanager
    def sent(self, path: str, body: Body | None) -> Iterator[http.client.HTTPConnection]:
        """Leaving the block hangs up."""
        with contextlib.closing(http.client.HTTPConnection(self._address)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            yield connection

    def ask(self, path: str, body: Body | None = None) -> bytes:
        with self.sent(path, body) as connection:
            response = connection.getresponse()
            data = response.read()
        if response.status != 200:
            raise SystemExit(f"{path} gave {response.status}: {data.decode()}")
        return data

    def await_health(self, server: subprocess.Popen) -> None:
        while server.poll() is None:
            with contextlib.suppress(ConnectionRefusedError), self.sent("/health", None) as sent:
                if sent.getresponse().status == 200:
                    return
            time.sleep(0.05)
        raise ChildProcessError("it ended while loading")

    def metrics(self) -> dict[str, float]:
        lines = self.ask("/metrics").decode().splitlines()
        pairs = (line.split() for line in lines if not line.startswith("#"))
        return {name.removeprefix("moestream_"): float(value) for name, value in pairs}


@contextlib.contextmanager
def started(
    command: list[Any], start: Callable[..., Any] = subprocess.Popen
) -> Iterator[subprocess.Popen]:
    """Runs it until the block ends, and keeps its log out of sight unless the block fails."""
    with (
        tempfile.TemporaryFile() as log,
        start(list(map(str, command)), stdout=subprocess.PIPE, stderr=log) as child,
    ):
        try:
            yield child
        except (OSError, http.client.HTTPException) as error:
            log.seek(0)
            sys.stderr.buffer.writelines(log.readlines()[-10:])
            raise SystemExit(f"{command[0]} failed (status {child.poll()}): {error}") from None
        finally:
            child.kill()


@contextlib.contextmanager
def listening(command: list[Any], start: Callable[..., Any] = subprocess.Popen) -> Iterator[Client]:
    """Any server that takes --port and has /health."""
    with socket.create_server((_LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    with started([*command, "--port", port], start) as server:
        client = Client(f"{_LOOPBACK}:{port}")
        client.await_health(server)
        yield client
