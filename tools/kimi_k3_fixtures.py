"""Kimi K3 as published, with MXFP4 experts. transformers lacks it, so the oracle is mlx-lm."""

import json
from pathlib import Path
from typing import Any
from unittest import mock

import mlx.core as mx
import numpy as np
import torch
from hub_layout import trunk_shapes
from mlx_lm.models import kimi_k3
from mlx_lm.utils import load_model
from model_configs.kimi import KIMI_K3
from oracle import GREEDY_MARGIN, GREEDY_TOKENS, ROUTING_MARGIN, settled_ids
from tiny_checkpoint import random_weights, write_checkpoint


class _Reference:
    def __init__(self, folder: Path) -> None:
        self.model, _ = load_model(folder)
        self.model.set_dtype(mx.float32)

    def logits(self, ids: list[int]) -> np.ndarray:
        return np.array(self.model(mx.array([ids]))[0])

    def first_close_call(self, ids: list[int]) -> int | None:
        select, positions = kimi_k3._group_expert_select, []

        def watch(logits: Any, bias: Any, top_k: int, *others: Any) -> Any:
            ranked = -np.sort(-np.array(mx.sigmoid(logits[0]) + bias))
            gap = ranked[:, top_k - 1] - ranked[:, top_k]
            positions.extend(np.flatnonzero(gap < ROUTING_MARGIN).tolist())
            return select(logits, bias, top_k, *others)

        with mock.patch.object(kimi_k3, "_group_expert_select", watch):
            self.logits(ids)
        return min(positions, default=None)

    def continuation(self, ids: list[int], tokens: range) -> list[int] | None:
        greedy: list[int] = []
        for _ in range(GREEDY_TOKENS):
            row = self.logits(ids + greedy)[-1]
            second, best = np.argsort(row)[-2:].tolist()
            if row[best] - row[second] < GREEDY_MARGIN or best not in tokens:
                return None
            greedy.append(best)
        return greedy


def make_kimi_k3(folder: Path) -> None:
    weights = random_weights(KIMI_K3, trunk_shapes(KIMI_K3))
    for name in [name for name in weights if ".experts." in name]:
        rows, columns = weights.pop(name).shape
        weights[f"{name}_packed"] = torch.randint(256, (rows, columns // 2), dtype=torch.uint8)
        weights[f"{name}_scale"] = torch.randint(123, 125, (rows, columns // 32), dtype=torch.uint8)
    write_checkpoint(folder, KIMI_K3, weights)
    reference, text = _Reference(folder), KIMI_K3["text_config"]
    ids, greedy = settled_ids(
        text["vocab_size"], reference.first_close_call, reference.continuation
    )
    np.save(folder / "expected.npy", reference.logits(ids))
    facts = {"ids": ids, "greedy": greedy, "picks": text["num_experts_per_token"]}
    (folder / "expected.json").write_text(json.dumps(facts) + "\n")
