"""Fixtures converted from another with no loss, which therefore keep its expected logits."""

import json
import shutil
import tempfile
from pathlib import Path

from gguf_fixture import LlamaCpp, convert
from mlx_fixture import convert_folder, tidy_conversion


def _copy_expected(original: Path, folder: Path, **notes: str) -> None:
    facts = json.loads((original / "expected.json").read_text()) | notes
    (folder / "expected.json").write_text(json.dumps(facts) + "\n")
    shutil.copy(original / "expected.npy", folder)


def convert_to_gguf(tools: LlamaCpp, name: str, kind: str, folder: Path) -> None:
    folder.mkdir()
    convert(tools, folder.with_name(name), folder / "model.gguf", kind)
    _copy_expected(folder.with_name(name), folder, model="model.gguf")


def convert_to_mlx(name: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(folder.with_name(name), Path(scratch, "source"))
        shutil.move(convert_folder(source), folder)
    tidy_conversion(folder)
    _copy_expected(folder.with_name(name), folder)
