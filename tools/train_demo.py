"""Trains the demo model for a fixed time on what train_corpus.py left in WORK.

It writes WORK/float.safetensors, which train_export.py turns into a model folder.
"""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor
from train_network import Weights, as_stored, head, initial_weights, trunk

# Of the losses: the trunk's, the head's, the head's when fed its own state, and imbalance.
_LOSS_WEIGHTS = (1.0, 0.3, 0.15, 0.05)
_LOOKS_AHEAD = 3
_PEAK_RATE = 3e-3
_WARM_UP_STEPS = 150
_ROUNDED_FROM = 0.7  # from this part of the time on, the model learns with its weights rounded

Step = Callable[[], tuple[Tensor, tuple[Tensor, ...]]]


def _losses(weights: Weights, batch: Tensor) -> Tensor:
    length = batch.shape[1] - _LOOKS_AHEAD
    ids = [batch[:, shift : shift + length] for shift in range(_LOOKS_AHEAD + 1)]
    with torch.autocast("cuda", torch.bfloat16, batch.is_cuda, cache_enabled=False):
        states, imbalances = trunk(weights, ids[0])
        losses = []
        for depth in range(_LOOKS_AHEAD):
            if depth:
                states, imbalance = head(weights, states, ids[depth])
                imbalances.append(imbalance)
            logits = F.linear(states, weights["lm_head.weight"])
            losses.append(F.cross_entropy(logits.flatten(0, 1), ids[depth + 1].flatten()))
    return torch.stack([*losses, torch.stack(imbalances).mean()])


def _gradients(weights: Weights, batch: Tensor, rounded: bool) -> tuple[Tensor, tuple[Tensor, ...]]:
    losses = _losses(as_stored(weights) if rounded else weights, batch)
    total = sum(loss * weight for loss, weight in zip(losses, _LOSS_WEIGHTS, strict=True))
    gradients = torch.autograd.grad(total, list(weights.values()))
    return losses.detach(), tuple(gradient.contiguous() for gradient in gradients)


def _captured(step: Step) -> Step:
    """The same step as one CUDA graph: its thousands of kernels are too small to launch singly."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
        step()
    with torch.cuda.graph(graph, stream=stream):
        results = step()

    def replay() -> tuple[Tensor, tuple[Tensor, ...]]:
        graph.replay()
        return results

    return replay


def _optimizer(weights: Weights) -> torch.optim.Optimizer:
    groups = [
        {"params": [w for w in weights.values() if w.ndim > 1], "weight_decay": 0.15},
        {"params": [w for w in weights.values() if w.ndim == 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)


def _listed(losses: Tensor) -> str:
    return " ".join(f"{loss:.3f}" for loss in losses.tolist())


def train(work: Path, seconds: float, rows: int, length: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    training, held_out = (
        torch.from_numpy(np.load(work / f"{name}.npy")).to(device).long()
        for name in ("training", "held_out")
    )
    windows = training.unfold(0, length + _LOOKS_AHEAD, 1)
    batch = windows[:rows].contiguous().clone()
    weights = {name: w.to(device).requires_grad_() for name, w in initial_weights().items()}
    optimizer = _optimizer(weights)
    steps: list[Step] = [functools.partial(_gradients, weights, batch, r) for r in (False, True)]
    if device == "cuda":
        steps = [_captured(step) for step in steps]

    start, count = time.monotonic(), 0
    while (progress := (time.monotonic() - start) / seconds) < 1:
        count += 1
        batch.copy_(windows[torch.randint(len(windows), (rows,), device=device)])
        losses, gradients = steps[progress >= _ROUNDED_FROM]()
        for weight, gradient in zip(weights.values(), gradients, strict=True):
            weight.grad = gradient
        for group in optimizer.param_groups:
            group["lr"] = _PEAK_RATE * min(count / _WARM_UP_STEPS, 1, 1.5 * (1 - progress))
        if torch.nn.utils.clip_grad_norm_(weights.values(), 1.0).isfinite():
            optimizer.step()
        if count % 200 == 1:
            print(f"step {count}, {progress:.0%}: {_listed(losses)}", flush=True)
    print(f"{count} steps, {count * rows * length} tokens")
    stored = {name: weight.detach().bfloat16().cpu() for name, weight in weights.items()}
    save_file(stored, work / "float.safetensors")

    unseen = held_out.unfold(0, length + _LOOKS_AHEAD, length)
    unseen = unseen[:: len(unseen) // rows][:rows]
    with torch.no_grad():
        print(f"held out, float: {_listed(_losses(weights, unseen))}")
        print(f"held out, rounded: {_listed(_losses(as_stored(weights), unseen))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seconds", type=float, default=220)
    parser.add_argument("--rows", type=int, default=32, help="sequences a step")
    parser.add_argument("--length", type=int, default=1024, help="a multiple of 64")
    train(**vars(parser.parse_args()))
