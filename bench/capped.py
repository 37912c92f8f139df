#!/usr/bin/env python3
"""Runs a command in a memory cgroup of its own, and reports its peak, page cache included."""

import argparse
import contextlib
import functools
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from random_file import evict

_ROOT = Path("/sys/fs/cgroup")
_V1 = (_ROOT / "memory/memory.limit_in_bytes").exists()


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:([kmgt])i?)?b?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text} is not a size such as 2.5G")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def make_cold(model: Path) -> None:
    """Pages that are already cached would be charged to whoever read them first."""
    for path in [model, *model.rglob("*")]:
        if path.is_file():
            evict(path)


@functools.cache
def _parent() -> Path:
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {controllers: path.lstrip("/") for _, controllers, path in lines}
    if _V1:
        return _ROOT / "memory" / own["memory"]
    parent = _ROOT / own[""]
    if "memory" not in (parent / "cgroup.subtree_control").read_text():
        # Version 2 shares out memory only below a cgroup that holds no process itself.
        if (parent / "cgroup.procs").read_text().split() != [str(os.getpid())]:
            raise SystemExit(
                f"{parent} holds other processes: "
                "start this under `systemd-run --user --scope -p Delegate=yes`"
            )
        (parent / "runner").mkdir()
        (parent / "runner/cgroup.procs").write_text("0")
        (parent / "cgroup.subtree_control").write_text("+memory")
    return parent


class Cgroup:
    def __init__(self, path: Path) -> None:
        self._path = path

    def limit(self, size: int) -> None:
        (self._path / ("memory.limit_in_bytes" if _V1 else "memory.max")).write_text(str(size))
        swap = self._path / ("memory.swappiness" if _V1 else "memory.swap.max")
        if swap.exists():
            swap.write_text("0")

    @contextlib.contextmanager
    def start(self, command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen]:
        """Runs `command` inside, with no cache from earlier runs, until the block ends."""
        join = functools.partial((self._path / "cgroup.procs").write_text, "0")
        with (
            tempfile.TemporaryDirectory() as cache,
            subprocess.Popen(
                command, preexec_fn=join, env=os.environ | {"XDG_CACHE_HOME": cache}, **options
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def peak(self) -> int:
        return int(
            (self._path / ("memory.max_usage_in_bytes" if _V1 else "memory.peak")).read_text()
        )


@contextlib.contextmanager
def cgroup(limit: int | None) -> Iterator[Cgroup]:
    # Ending by an exception stops the command and removes the cgroup.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    path = Path(tempfile.mkdtemp(prefix="moestream-", dir=_parent()))
    try:
        group = Cgroup(path)
        if limit:
            group.limit(limit)
        yield group
    finally:
        path.rmdir()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=parse_size, help="such as 2.5G; default: none")
    parser.add_argument("--cold", type=Path, metavar="MODEL", help="drop it from the page cache")
    parser.add_argument("command", nargs="+", help="after --")
    args = parser.parse_args()
    if args.cold:
        make_cold(args.cold)
    with cgroup(args.limit) as group, group.start(args.command) as process:
        status = process.wait()
        end = f"killed by signal {-status}" if status < 0 else f"exit {status}"
        print(f"{end}; cgroup peak {group.peak() / 2**20:.0f} MiB", file=sys.stderr)
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    sys.exit(main())
