"""Checks that includes point only at the same or an earlier row of the architecture."""

import re
import sys
from pathlib import Path

ROWS = [
    ["base"],
    ["format", "io", "text", "template", "grammar", "hub"],
    ["ops", "chat"],
    ["cpu", "cuda", "state", "store"],
    ["blocks"],
    ["models"],
    ["runtime", "pack", "cluster"],
    ["api"],
]
ROW_OF = {folder: row for row, folders in enumerate(ROWS) for folder in folders}
INCLUDE = re.compile(r'^#include "(\w+)/', re.MULTILINE)


def violations(root: Path) -> list[str]:
    found = []
    for path in sorted(root.glob("src/*/**/*.[ch]*")):
        folder = path.relative_to(root).parts[1]
        for included in INCLUDE.findall(path.read_text()):
            if ROW_OF[included] > ROW_OF[folder]:
                found.append(f"{path.relative_to(root)} includes {included}/, which comes later")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parent.parent)) or None)
