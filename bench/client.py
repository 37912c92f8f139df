"""Starts `moestream serve` in a cgroup, and speaks to it."""

import contextlib
import http.client
import json
import subprocess
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from capped import Cgroup

Body = dict[str, Any]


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
