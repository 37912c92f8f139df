"""Fills large files with random tensors on every core, and leaves none of it in the page cache."""

import multiprocessing
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

_JOB_BYTES = 32 << 20
_DRAW_BYTES = 1 << 20  # stays in the processor's cache

Draw = Callable[[np.random.Generator, int], np.ndarray]


class Fill(NamedTuple):
    """A run of items, drawn at random. Fills of one `stream` get the same random numbers."""

    stream: str
    items: int
    item_bytes: int
    draw: Draw

    @property
    def size(self) -> int:
        return self.items * self.item_bytes


def random_bytes(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count]


def normal(mean: float, spread: float, rng: np.random.Generator, count: int) -> np.ndarray:
    return mean + spread * rng.standard_normal(count, np.float32)


def _write(path: Path, offset: int, fill: Fill, seed: tuple[int, ...]) -> None:
    rng, step = np.random.Generator(np.random.SFC64(seed)), _DRAW_BYTES // fill.item_bytes
    with path.open("r+b") as file:
        file.seek(offset)
        for done in range(0, fill.items, step):
            file.write(fill.draw(rng, min(step, fill.items - done)).data)
    if fill.size > _JOB_BYTES // 2:
        evict(path)


def _jobs(
    path: Path, offset: int, fills: list[Fill], align: int, seed: int
) -> Iterator[tuple[Path, int, Fill, tuple[int, ...]]]:
    for fill in fills:
        offset += -offset % align
        step = _JOB_BYTES // fill.item_bytes
        for first in range(0, fill.items, step):
            part = fill._replace(items=min(step, fill.items - first))
            yield path, offset, part, (seed, zlib.crc32(fill.stream.encode()), first)
            offset += part.size


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def append_fills(path: Path, fills: list[Fill], seed: int, align: int = 1) -> None:
    start = path.stat().st_size
    with path.open("r+b") as file:  # reserved at once, or parallel writers would fragment it
        os.posix_fallocate(file.fileno(), start, sum(fill.size for fill in fills))
    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(_write, _jobs(path, start, fills, align, seed), chunksize=1)
    evict(path)
