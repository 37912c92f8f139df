"""Runs the program on packed folders, and reads them as docs/packed-format.md says to."""

import json
import shutil
import struct
import subprocess

import tensor_files
from program import FIXTURES, PROGRAM, TIMEOUT_S

MANIFEST, JOURNAL = "moestream.json", "moestream.unfinished.json"


def call(*arguments, status=0, **options):
    command = [PROGRAM, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S, **options)
    assert result.returncode == status, result.stderr
    return result


def refusal(*arguments, **options):
    """The error line of a call that must fail."""
    return call(*arguments, status=1, **options).stderr.splitlines()[-1]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


def source_tensors(folder):
    return {
        name: tensor
        for path in sorted(folder.glob("*.safetensors"))
        for name, tensor in tensor_files.read(path).items()
    }


def rewritten(fixture, folder, change, shards=3, **settings):
    """A copy of a fixture, with the tensors that `change` returns and other config settings."""
    shutil.copytree(FIXTURES / fixture, folder, ignore=shutil.ignore_patterns("model*"))
    tensor_files.write_shards(folder, change(source_tensors(FIXTURES / fixture)), shards, 1)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


def read_experts(path):
    content = path.read_bytes()
    magic, length = struct.unpack_from("<8sQ", content)
    entries = json.loads(content[16 : 16 + length])
    about, data = entries.pop("__metadata__"), content[16 + length :]
    record = int(about["record_bytes"])
    assert magic == b"MOEXPERT"
    assert (16 + length) % 16384 == record % 16384 == 0
    assert len(data) == record * int(about["experts"])
    for name, entry in entries.items():
        (begin, end), stride = entry["data_offsets"], entry.get("stride", 0)
        assert begin // record == (end - 1) // record
        slabs = range(entry["shape"][0] if stride else 1)
        joined = b"".join(data[begin + i * stride : end + i * stride] for i in slabs)
        yield name, tensor_files.Tensor(entry["dtype"], tuple(entry["shape"]), joined)


def packed_tensors(folder):
    experts = {name: t for path in folder.glob("*.experts") for name, t in read_experts(path)}
    return source_tensors(folder) | experts
