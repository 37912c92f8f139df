"""run_tidy.py BUILD CONFIG: runs clang-tidy on each file whose inputs have not passed before.

As in a compiler cache, a pass is kept under a hash of the tool, its settings, the commands and
every file that they read. Any checkout on the machine finds it.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tidy_units import ROOT, Unit, needed

PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moestream-lint"


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def inputs_of(unit: Unit) -> list[str]:
    words = shlex.split(unit["command"])
    output = words.index("-o")
    command = [*words[:output], "-M", *words[output + 2 :]]
    rule = subprocess.check_output(command, cwd=unit["directory"], text=True)
    _, *paths = shlex.split(rule.replace("\\\n", " "))
    return [unit["command"], *(digest_of(Path(unit["directory"], path)) for path in paths)]


def passes(tidy: list[str], version: str, units: list[Unit]) -> bool:
    """`units` are the ways in which one file is compiled."""
    inputs = "\n".join([version, *tidy, *(line for unit in units for line in inputs_of(unit))])
    stamp = PASSES / hashlib.sha256(inputs.replace(str(ROOT), "").encode()).hexdigest()
    if stamp.exists():
        return True
    result = subprocess.run([*tidy, units[0]["file"]], capture_output=True, text=True)
    print(re.sub(r"(?m)^\d+ warnings? generated\.\n", "", result.stdout + result.stderr), end="")
    if not result.returncode:
        stamp.touch()
    return not result.returncode


def main(build: str, config: str) -> bool:
    database = Path(build, "compile_commands.json")
    units = needed(json.loads(database.read_text()))
    database.write_text(json.dumps(units))
    # The largest first, so that no core is left with a long one at the end.
    files = sorted({unit["file"] for unit in units}, key=os.path.getsize, reverse=True)
    tidy = ["clang-tidy", "-p", build, "--quiet", f"--config={config}"]
    version = subprocess.check_output(["clang-tidy", "--version"], text=True)
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        work = ([unit for unit in units if unit["file"] == file] for file in files)
        return all(list(pool.map(functools.partial(passes, tidy, version), work)))


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
