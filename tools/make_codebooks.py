"""Writes src/quant/codebooks.inc from the grids in the gguf package."""

from pathlib import Path

import numpy as np
from gguf import quants

_PATH = Path(__file__).resolve().parent.parent / "src" / "quant" / "codebooks.inc"
_HEAD = """\
// The codebooks of GGUF's IQ types, written by tools/make_codebooks.py. They are data of the
// format: the grids that Iwan Kawrakow chose for ggml (MIT licence, copyright the ggml authors).
//
// An entry has a nibble for each of its weights, the first in the lowest: the rank of that weight's
// magnitude among the type's levels, or in IQ1 the rank of its value.
"""


def _table(name: str) -> str:
    kind = getattr(quants, name)
    kind.init_grid()
    ranks = np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))
    entries = ["0x" + "".join(map(str, entry[::-1])) + "," for entry in np.atleast_2d(ranks)]
    each = 100 // (len(entries[0]) + 1) - 1
    lines = ["    " + " ".join(entries[i : i + each]) for i in range(0, len(entries), each)]
    return f"\nMOE_CODEBOOK MOE_{name}_GRID[{len(entries)}] = {{\n" + "\n".join(lines) + "\n};\n"


if __name__ == "__main__":
    names = ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
    _PATH.write_text(_HEAD + "".join(map(_table, names)))
