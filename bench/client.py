"""Starts a server, and speaks to it."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from capped import Cgroup

Body = dict[str, Any]
LOOPBACK = "127.0.0.1"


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
def serving(group: Cgroup, command: list[str]) -> Iterator[Client]:
    with group.start([*command, "--port", "0", "--json"], stdout=subprocess.PIPE) as server:
        ready = server.stdout and server.stdout.readline()
        if not ready:
            raise SystemExit("the server did not start")
        yield Client(urlsplit(json.loads(ready)["url"]).netloc)
        if server.poll() is not None:
            raise SystemExit(f"the server ended with {server.returncode}")


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def listening(command: list[str]) -> Iterator[Client]:
    """Any server that takes --port and has /health. Its log is shown only if it fails."""
    port = free_port()
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log) as server,
    ):
        try:
            client = Client(f"{LOOPBACK}:{port}")
            client.await_health(server)
            yield client
        except (ChildProcessError, OSError, http.client.HTTPException) as error:
            log.seek(0)
            sys.stderr.buffer.writelines(log.readlines()[-10:])
            raise SystemExit(f"{command[0]} failed: {error}") from None
        finally:
            server.kill()
