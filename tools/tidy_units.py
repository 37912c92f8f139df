"""Chooses the entries of a compile_commands.json that clang-tidy needs to see.

A file in several targets is analysed once. A kernel is compiled once for each instruction set:
it is analysed as scalar code, and for another set only if it brings in text of that set's own
which no other kernel has.
"""

import functools
import re
from pathlib import Path

Unit = dict[str, str]

ROOT = Path(__file__).resolve().parent.parent
VECTOR_SET = re.compile(r"-DMOE_ISA_(?!SCALAR)(\w+)")
TESTS_THE_SET = re.compile(r"^#\s*(if|elif).*\b(MOE_ISA_|MOE_REG|MOE_WORD|__AVX|__ARM)", re.M)


@functools.cache
def varying_files(path: Path) -> frozenset[Path]:
    """Of a file and all that it includes, those that the instruction set changes."""
    text = path.read_text()
    named = (ROOT / "src" / name for name in re.findall(r'^#include "(.+)"', text, re.M))
    headers = [header for header in named if header.exists()]  # the public ones do not vary
    own = frozenset([path] if TESTS_THE_SET.search(text) else [])
    return own.union(*map(varying_files, headers))


def needed(units: list[Unit]) -> list[Unit]:
    seen: dict[str, set[Path]] = {}
    kept: dict[tuple[Path, str], Unit] = {}
    for unit in units:
        file = Path(unit["file"])
        vector_set = "".join(VECTOR_SET.findall(unit["command"]))
        if vector_set:
            known = seen.setdefault(vector_set, set())
            if varying_files(file) <= known:
                continue
            known |= varying_files(file)
        kept.setdefault((file, vector_set), unit)
    return list(kept.values())
