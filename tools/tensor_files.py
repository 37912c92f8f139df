"""safetensors files byte by byte, for the layouts that the library will not write."""

import json
import math
import os
import struct
from pathlib import Path
from typing import Any, NamedTuple

_ITEM_BYTES = {"I64": 8, "F32": 4, "U32": 4, "I32": 4, "F16": 2, "BF16": 2}
_ITEM_BYTES |= dict.fromkeys(("F8_E4M3", "F8_E8M0", "U8", "I8"), 1)
E2M1_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)
INDEX = "model.safetensors.index.json"


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    data: bytes = b""

    @property
    def size(self) -> int:
        return math.prod(self.shape) * _ITEM_BYTES[self.dtype]


Tensors = dict[str, Tensor]


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def header(tensors: Tensors, misalign: int = 0) -> bytes:
    """All that precedes the data, which then starts `misalign` bytes past a multiple of 8."""
    entries, end = {}, 0
    for name, tensor in tensors.items():
        offsets = [end, end := end + tensor.size]
        entries[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps({"__metadata__": {"format": "pt"}} | entries, separators=(",", ":")).encode()
    text += b" " * ((misalign - len(text)) % 8)
    return struct.pack("<Q", len(text)) + text


def write(path: Path, tensors: Tensors, misalign: int = 0) -> None:
    path.write_bytes(header(tensors, misalign) + b"".join(t.data for t in tensors.values()))


def write_hollow(path: Path, tensors: Tensors) -> None:
    """Tensors without data, which must come last, are a hole in the file and read as zeros."""
    write(path, tensors)
    os.truncate(path, path.stat().st_size + sum(t.size for t in tensors.values() if not t.data))


def read(path: Path) -> Tensors:
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    entries = json.loads(content[8:start])
    entries.pop("__metadata__", None)
    data = content[start:]
    return {
        name: Tensor(entry["dtype"], tuple(entry["shape"]), data[slice(*entry["data_offsets"])])
        for name, entry in entries.items()
    }


def plan_shards(folder: Path, tensors: Tensors, count: int) -> dict[Path, Tensors]:
    """Cuts by size alone, in mid-layer as publishers do, and writes the index."""
    if count == 1:
        return {folder / "model.safetensors": tensors}
    total, before = sum(tensor.size for tensor in tensors.values()), 0
    parts: dict[int, Tensors] = {}
    for name, tensor in tensors.items():
        parts.setdefault(before * count // total, {})[name] = tensor
        before += tensor.size
    shards = {
        folder / f"model-{number:05}-of-{len(parts):05}.safetensors": part
        for number, part in enumerate(parts.values(), 1)
    }
    owners = {name: path.name for path, part in shards.items() for name in part}
    write_json(folder / INDEX, {"metadata": {"total_size": total}, "weight_map": owners})
    return shards


def write_shards(folder: Path, tensors: Tensors, count: int = 1, misalign: int = 0) -> None:
    for path, part in plan_shards(folder, tensors, count).items():
        write(path, part, misalign)
