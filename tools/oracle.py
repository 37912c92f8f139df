"""What transformers computes in float32, on ids for which every choice has a clear winner."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from hub_layout import expert_count, logit_count, text_config
from made_up_tokenizer import SPECIAL_TOKENS, vocabulary
from model_configs import Config
from tiny_checkpoint import Weights, write_checkpoint
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

_PROMPT_TOKENS = 70  # past the first 64-position page
GREEDY_TOKENS = 8
ROUTING_MARGIN = 3e-3  # between the last score in and the first one out, over the largest
GREEDY_MARGIN = 2e-2
_WITHOUT_TEXT_ONLY_CLASS = ("glm5_next", "inkling2", "inkling2_loop")


class _NearTies(torch.overrides.TorchFunctionMode):
    """Notes the positions at which any top-k in a forward pass is a close call."""

    def __init__(self) -> None:
        super().__init__()
        self.positions: set[int] = set()
        self.watched = False

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in (torch.topk, torch.Tensor.topk):
            self.watched = True
            ranked, k = args[0].sort(descending=True).values, result[0].shape[-1]
            if k < ranked.shape[-1]:
                gap = ranked[..., k - 1] - ranked[..., k]
                close = gap < ROUTING_MARGIN * ranked[..., 0].abs() + 1e-9
                if close.ndim > 1:
                    close = close.squeeze(0)  # an indexer keeps the batch
                self.positions.update(close.nonzero()[:, 0].tolist())
        return result


def load_reference(path: Path | str) -> Any:
    with_tower = AutoConfig.from_pretrained(path).model_type in _WITHOUT_TEXT_ONLY_CLASS
    loader = AutoModelForImageTextToText if with_tower else AutoModelForCausalLM
    model, report = loader.from_pretrained(
        path,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    if missing := sorted(name for name in report["missing_keys"] if ".vis" not in name):
        raise ValueError(f"transformers found no weights for {missing}")
    return model.eval().requires_grad_(False)


def _first_close_call(model: Any, ids: list[int], routed: bool) -> int | None:
    with _NearTies() as ties:
        model(torch.tensor([ids]), use_cache=False)
    if routed and not ties.watched:
        raise RuntimeError("this model's router does not go through topk")
    return min(ties.positions, default=None)


def _clear_continuation(model: Any, ids: list[int], tokens: range) -> list[int] | None:
    output = model.generate(
        torch.tensor([ids]),
        do_sample=False,
        max_new_tokens=GREEDY_TOKENS,
        output_logits=True,
        return_dict_in_generate=True,
        pad_token_id=0,
    )
    greedy = output.sequences[0, len(ids) :].tolist()
    best = torch.cat(output.logits).topk(2).values
    clear = (best[:, 0] - best[:, 1]).min() > GREEDY_MARGIN
    return greedy if clear and all(id in tokens for id in greedy) else None


def settled_ids(
    vocab_size: int,
    first_close_call: Callable[[list[int]], int | None],
    continuation: Callable[[list[int], range], list[int] | None],
    planted: dict[int, int] | None = None,
    length: int = _PROMPT_TOKENS,
) -> tuple[list[int], list[int]]:
    """A random prompt and its greedy continuation, with no close call in either."""
    tokens = range(len(SPECIAL_TOKENS), len(vocabulary(vocab_size)[0]))
    rng = np.random.default_rng(0)
    ids = rng.choice(tokens, length).tolist()
    ids = [(planted or {}).get(position, id) for position, id in enumerate(ids)]
    while True:
        # A position depends on none after it, so redrawing one leaves those before it settled.
        position = first_close_call(ids)
        if position is None:
            greedy = continuation(ids, tokens)
            if greedy and first_close_call(ids + greedy) is None:
                return ids, greedy
        ids[-1 if position is None else position] = int(rng.choice(tokens))


def write_expected(
    folder: Path,
    config: Config,
    weights: Weights,
    planted: dict[int, int] | None = None,
    length: int = _PROMPT_TOKENS,
    **notes: Any,
) -> None:
    """Writes expected.npy and expected.json for a model whose true values are `weights`.

    `planted` gives the ids to try first at some positions.
    """
    with tempfile.TemporaryDirectory() as scratch:
        # transformers knows Kimi K2 only as the DeepSeek V3 that it is.
        known = {"model_type": "deepseek_v3"} if config["model_type"] == "kimi_k2" else {}
        write_checkpoint(Path(scratch, "model"), config | known, weights)
        model = load_reference(Path(scratch, "model"))
    text, routed = text_config(config), expert_count(config) > 0
    ids, greedy = settled_ids(
        logit_count(config),
        lambda ids: _first_close_call(model, ids, routed),
        lambda ids, tokens: _clear_continuation(model, ids, tokens),
        planted,
        length,
    )
    np.save(folder / "expected.npy", model(torch.tensor([ids])).logits[0].numpy())
    keys = ("num_experts_per_tok", "num_experts_per_token", "top_k_experts")
    facts = {
        "ids": ids,
        "greedy": greedy,
        "picks": max(text.get(key) or 0 for key in keys) * routed,
    }
    (folder / "expected.json").write_text(json.dumps(facts | notes) + "\n")
