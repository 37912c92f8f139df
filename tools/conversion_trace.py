"""Maps a converter's output back to the hub's tensors without knowing what the converter does.

Converters rename, stack, split, transpose and permute. Given a checkpoint in which every matrix
element is its own serial number, a float32 conversion shows where each one goes. So the oracle
shares no belief about a layout with the engine that it checks.
"""

from pathlib import Path

import numpy as np
import torch
from model_configs import Config
from tiny_checkpoint import Weights, write_checkpoint

Arrays = dict[str, np.ndarray]

_FIRST_SERIAL = 1000  # far above any real value, so that other tensors are told apart


def _matrices(weights: Weights) -> Weights:
    # Vectors are never quantized, and converters do arithmetic on them.
    return {
        name: weight for name, weight in weights.items() if weight.ndim > 1 and "A_log" not in name
    }


def _with_matrices(weights: Weights, values: torch.Tensor) -> Weights:
    matrices = _matrices(weights)
    pieces = values.split([matrix.numel() for matrix in matrices.values()])
    return weights | {
        name: piece.reshape(matrices[name].shape)
        for name, piece in zip(matrices, pieces, strict=True)
    }


def _count(weights: Weights) -> int:
    return sum(matrix.numel() for matrix in _matrices(weights).values())


def numbered_weights(weights: Weights) -> Weights:
    serials = _FIRST_SERIAL + torch.arange(_count(weights))
    assert serials[-1] < 2**24, "float32 must hold every serial number"
    return _with_matrices(weights, serials.float())


def write_numbered(folder: Path, config: Config, weights: Weights) -> None:
    write_checkpoint(folder, config, numbered_weights(weights))


def trace_back(weights: Weights, numbered: Arrays, converted: Arrays) -> Weights:
    """`weights` with the values of `converted`, which is laid out as `numbered` is."""
    values: np.ndarray = np.full(_count(weights), np.nan, np.float32)
    for name, serials in numbered.items():
        if serials.size and serials.min() >= _FIRST_SERIAL:
            values[serials.ravel().astype(np.int64) - _FIRST_SERIAL] = converted[name].ravel()
    traced = _with_matrices(weights, torch.from_numpy(values))
    dropped = [name for name, weight in traced.items() if weight.isnan().any()]
    assert not dropped, f"the converter dropped part of {dropped}"
    return traced
