#!/usr/bin/env python3
"""Sets moestream's perplexity beside llama.cpp's, on the same GGUF file and the same tokens.

Both score the second half of each chunk, as llama-perplexity does. The model must not add a BOS.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from accuracy import log_softmax, score
from numpy.typing import NDArray

_HEADER_BYTES = 20  # of llama.cpp's file of logits: a mark, and three counts


def _llama_cpp(args: argparse.Namespace, folder: str) -> tuple[float, NDArray[np.int32]]:
    """Also returns the chunks' ids."""
    record = Path(folder, "logits")
    command = [args.llama_perplexity, "-m", args.model, "-f", args.text, "-c", args.ctx]
    command += ["--chunks", args.chunks, "--kl-divergence-base", record]
    log = subprocess.check_output(list(map(str, command)), stderr=subprocess.STDOUT, text=True)
    ids = np.fromfile(record, np.int32, args.chunks * args.ctx, offset=_HEADER_BYTES)
    return float(re.findall(r"PPL = ([\d.]+)", log)[-1]), ids.reshape(args.chunks, -1)


def _losses(args: argparse.Namespace, folder: str, ids: NDArray[np.int32]) -> NDArray[np.float32]:
    logits, first = Path(folder, "logits.npy"), len(ids) // 2
    options = [args.model, "--ids", ",".join(map(str, ids)), "--device", "cpu"]
    score(args.moestream, options, "fast", logits)
    rows = log_softmax(np.load(logits)[first:-1])
    return -rows[np.arange(len(rows)), ids[first + 1 :]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text")
    parser.add_argument("llama_perplexity")
    parser.add_argument("--ctx", type=int, default=512, help="tokens in a chunk")
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--moestream", default=Path(__file__).parents[1] / "build/moestream")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        theirs, chunks = _llama_cpp(args, folder)
        ours = float(np.exp(np.mean([_losses(args, folder, ids) for ids in chunks])))
    print(f"moestream {ours:.3f}, llama.cpp {theirs:.3f}: {ours / theirs - 1:+.2%}")


if __name__ == "__main__":
    main()
