"""Measures how far `--precision fast` lies from `f32`, on real weights and a text.

Prints the change in perplexity and the KL divergence of each program given. The first program's
`f32` is the reference for all.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROWS_AT_ONCE = 256


def score(program: str, options: list[str], precision: str, logits: Path) -> float:
    command = [program, "score", *options, "--precision", precision, "--logits", str(logits)]
    result = subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE)
    return float(json.loads(result.stdout)["perplexity"])


def log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    shifted: NDArray[np.float32] = logits - logits.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted


def divergences(reference: Path, other: Path) -> NDArray[np.float32]:
    expected, got = np.load(reference, mmap_mode="r"), np.load(other, mmap_mode="r")
    parts = []
    for first in range(0, len(expected), ROWS_AT_ONCE):
        p, q = (log_softmax(logits[first : first + ROWS_AT_ONCE]) for logits in (expected, got))
        parts.append((np.exp(p) * (p - q)).sum(axis=1))
    return np.concatenate(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text")
    parser.add_argument("programs", nargs="+")
    parser.add_argument("--threads")
    given = parser.parse_args()
    options = [given.model, "--file", given.text, "--device", "cpu"]
    options += ["--threads", given.threads] if given.threads else []
    with tempfile.TemporaryDirectory() as folder:
        reference, other = Path(folder, "f32.npy"), Path(folder, "fast.npy")
        exact = score(given.programs[0], options, "f32", reference)
        for program in given.programs:
            change = score(program, options, "fast", other) / exact - 1
            kl = divergences(reference, other)
            print(
                f"{program}: {len(kl)} tokens, perplexity {exact:.3f} {change:+.2%}, "
                f"KL mean {kl.mean():.2g}, median {np.median(kl):.2g}",
                flush=True,
            )


if __name__ == "__main__":
    main()
