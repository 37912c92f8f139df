#!/usr/bin/env python3
"""Prints moestream's logits and perplexity beside transformers' float32 ones, on real weights."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from oracle import load_reference
from transformers import AutoTokenizer

_ROOT = Path(__file__).parent.parent
_LOGIT_TOLERANCE, _PERPLEXITY_TOLERANCE = 1e-3, 0.005


def _our_logits(args: argparse.Namespace, ids: list[int], precision: str) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "logits.npy")
        command = [args.moestream, "score", args.model, "--ids", ",".join(map(str, ids))]
        command += ["--precision", precision, "--device", args.device, "--logits", path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return torch.from_numpy(np.load(path))


def _print_row(label: str, logits: torch.Tensor, expected: torch.Tensor, ids: list[int]) -> float:
    ours, theirs = logits.log_softmax(-1), expected.log_softmax(-1)
    perplexity = torch.nn.functional.nll_loss(ours[:-1], torch.tensor(ids[1:])).exp().item()
    worst = (logits - expected).abs().amax(-1)
    divergence = (theirs.exp() * (theirs - ours)).sum(-1).mean()
    agreement = (logits.argmax(-1) == expected.argmax(-1)).float().mean()
    print(
        f"| {label} | {perplexity:.4f} | {worst.max():.1e} | {worst.median():.1e} "
        f"| {divergence:.1e} | {agreement:.1%} |"
    )
    return perplexity


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("text", type=Path, help="a file of prose")
    parser.add_argument("--tokens", type=int, default=512, help="default: %(default)s")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--moestream", default=_ROOT / "build/moestream")
    args = parser.parse_args()
    text = args.text.read_text(encoding="utf-8")
    ids = AutoTokenizer.from_pretrained(args.model).encode(text)[: args.tokens]
    expected = load_reference(args.model)(torch.tensor([ids]), use_cache=False).logits[0]
    exact, fast = (_our_logits(args, ids, precision) for precision in ("f32", "fast"))

    print(f"{args.model}, {len(ids)} tokens\n")
    print("| | Perplexity | Largest logit error | Median row's | Mean KL | Same top token |")
    print("|---|--:|--:|--:|--:|--:|")
    _print_row("transformers", expected, expected, ids)
    reference = _print_row("f32", exact, expected, ids)
    change = _print_row("fast", fast, expected, ids) / reference - 1
    print(f"\nPerplexity of fast beside f32: {change:+.2%}")
    close = (exact - expected).abs().max() <= _LOGIT_TOLERANCE
    return 0 if close and abs(change) <= _PERPLEXITY_TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
