"""The checkpoints of tests/fixtures, which tools/make_fixtures.py writes."""

import functools
import json
import shutil

import numpy as np
import pytest
import tensor_files
from fixture_cover import cover
from program import FIXTURES, SANITIZED


class Tiny:
    def __init__(self, name):
        self.name, self.folder = name, FIXTURES / name.partition("+")[0]
        facts = json.loads((self.folder / "expected.json").read_text())
        self.path = self.folder / facts.get("model", "")
        self.ids = facts["ids"]
        self.greedy = facts["greedy"]
        self.picks = facts["picks"]  # routed experts per token and layer; 0 in a dense model

    @property
    def logits(self):
        return np.load(self.folder / "expected.npy")

    def copy(self, parent):
        """A copy that a test may damage; the result is what `path` is for the original."""
        return shutil.copytree(self.folder, parent / "copy") / self.path.relative_to(self.folder)

    def with_head(self, parent):
        """A copy with its draft head beside it, for those in HEADS."""
        path = self.copy(parent)
        shutil.copytree(FIXTURES / "heads" / self.name, parent / "copy", dirs_exist_ok=True)
        return path

    def rewrite(self, parent, edit, shards=1, misalign=0):
        """A copy whose tensors are `edit(tensors)`."""
        folder, tensors = self.copy(parent), {}
        for path in sorted(folder.glob("*.safetensors")):
            tensors |= tensor_files.read(path)
            path.unlink()
        (folder / tensor_files.INDEX).unlink(missing_ok=True)
        tensor_files.write_shards(folder, edit(tensors), shards, misalign)
        return folder


def edit_json(path, **changes):
    tensor_files.write_json(path, json.loads(path.read_text()) | changes)


def each(*names):
    """Runs a test once for each named model, as its argument `tiny`."""
    return pytest.mark.parametrize("tiny", [Tiny(name) for name in names], ids=names)


_FOLDERS = sorted(path.parent for path in FIXTURES.glob("*/expected.npy"))


@functools.cache
def covering():
    """A few that between them have every block and weight type."""
    return cover(_FOLDERS)


# Starting a sanitized program is slow, so it gets one for each block and weight type. The others
# meet the sanitizers in tests/api/test_default_precision.c, which runs them all in one process.
ALL = covering() if SANITIZED else [folder.name for folder in _FOLDERS]
HEADS = sorted(path.parent.name for path in FIXTURES.glob("heads/*/drafts.npy"))
