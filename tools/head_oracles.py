"""Draft heads as mlx-vlm and transformers run them, in float32.

A drafter takes the trunk's states up to some position, and the tokens after each of them followed
by the drafts so far. It returns the logits of every draft, one more than it was given.
"""

import importlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import mlx.core as mx
import numpy as np
import torch
from conversion_trace import Arrays
from mlx_vlm.models.deepseek_v41 import language as v41_blocks
from mlx_vlm.speculative.drafters import (
    deepseek_v4_dspark,
    deepseek_v41_dspark,
    inkling2_dspark,
    qwen3_5_mtp,
    qwen4_exp_mtp,
)
from mlx_vlm.speculative.drafters.deepseek_v41_dspark import deepseek_v41_dspark as dspark_blocks
from model_configs import Config
from transformers.modeling_layers import MtpModel

Drafter = Callable[[np.ndarray, list[int]], np.ndarray]


def _load(package: Any, config: Config, weights: Arrays) -> Any:
    model = package.Model(package.ModelConfig.from_dict(config))
    tensors = model.sanitize({name: mx.array(array) for name, array in weights.items()})
    model.load_weights(list(tensors.items()))
    return model


def qwen(text: Config, weights: Arrays, embedding: np.ndarray, output: np.ndarray) -> Drafter:
    """Qwen3.5's head takes states after the final norm, and qwen4_exp's the streams before it."""
    streams = "hc_count" in text
    model = _load(qwen4_exp_mtp if streams else qwen3_5_mtp, {"text_config": text}, weights)
    if streams:  # transformers and llama.cpp norm each stream apart, and mlx-vlm all as one
        model.pre_fc_norm_hidden.group_size = text["hidden_size"]
    return _one_by_one(model, embedding, output)


def in_mlx_vlm(
    name: str, text: Config, weights: Arrays, embedding: np.ndarray, output: np.ndarray
) -> Drafter:
    """`name` is a drafter's package, and `weights` have the names that its splitter gives them."""
    package = importlib.import_module(f"mlx_vlm.speculative.drafters.{name}")
    return _one_by_one(_load(package, {"text_config": text}, weights), embedding, output)


def _one_by_one(model: Any, embedding: np.ndarray, output: np.ndarray) -> Drafter:
    model._input_embed = lambda tokens: mx.array(embedding)[tokens]

    def draft(states: np.ndarray, tokens: list[int]) -> np.ndarray:
        model._cache, model._next_position = model.make_cache(), 0
        state, logits = mx.array(states)[None], []
        for step in [tokens[: len(states)], *([token] for token in tokens[len(states) :])]:
            result = model._forward_tokens(mx.array([step]), state, mx.int32)
            final, state = result if isinstance(result, tuple) else (result, result)
            state = state[:, -1:]
            logits.append(output @ np.array(final[0, -1]))
        return np.stack(logits)

    return draft


def in_transformers(trunk: Any) -> Drafter:
    """A head with residual streams passes them on as they are before their last mix."""
    model = MtpModel.from_pretrained(trunk).float().eval().requires_grad_(False)
    # GLM-5's layer returns its selection too, which transformers' own head does not expect.
    model.layers[0].mtp_block.register_forward_hook(
        lambda _, inputs, output: output[0] if isinstance(output, tuple) else output
    )
    streams: list[torch.Tensor] = []
    if mixer := getattr(model.layers[0], "hyper_connection_mixer", None):
        mixer.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0]))

    def draft(states: np.ndarray, tokens: list[int]) -> np.ndarray:
        state, logits = torch.from_numpy(states)[None], []
        while True:
            count = state.shape[1]
            ids, positions = torch.tensor([tokens[:count]]), torch.arange(count)[None]
            final = model.forward_layer(0, state, positions, None, input_ids=ids)
            logits.append(model.shared_head(final[0, -1]).numpy())
            if count == len(tokens):
                return np.stack(logits)
            state = torch.cat([state, (streams.pop() if streams else final)[:, -1:]], dim=1)

    return draft


def _regroup(attention: Any) -> None:
    """mlx-vlm's output groups hold whole heads, but the fixture's do not."""
    groups, project = attention.o_groups, attention.wo_a
    attention.o_groups = 1
    attention.wo_a = lambda x: project(x.reshape(1, x.shape[2], groups, -1).swapaxes(1, 2))


def _draft_block(
    model: Any, text: Config, output: np.ndarray, steps: list[np.ndarray], previous: list[int]
) -> np.ndarray:
    noise = [text["dspark_noise_token_id"]] * (text["dspark_block_size"] - 1)
    cache = model.make_cache()
    for states in steps:
        final = model._hidden(mx.array([[previous[0], *noise]]), mx.array(states)[None], cache)
    logits = final[0, : len(previous)] @ mx.array(output).T
    return np.array(model.markov_head.apply_step_logits(logits, mx.array(previous)))


def dspark(text: Config, weights: Arrays, embedding: np.ndarray, output: np.ndarray) -> Drafter:
    """The states are the taps. Only the window's rows are rounded to FP8, as in the trunk."""
    config = {"text_config": text, "n_mtp_layers": text["num_nextn_predict_layers"]}
    model = _load(
        deepseek_v41_dspark, config | {"markov_rank": text["dspark_markov_rank"]}, weights
    )
    model._input_embed = lambda tokens: mx.array(embedding)[tokens]
    for stage in model.stages:
        _regroup(stage.attn)
    to_fp8 = dspark_blocks.fake_quant_fp8_ue8m0

    def round_keys(x: mx.array) -> Any:
        return to_fp8(x) if x.ndim == 4 and x.shape[-1] == text["head_dim"] else x

    def draft(states: np.ndarray, tokens: list[int]) -> np.ndarray:
        with (
            mock.patch.object(dspark_blocks, "fake_quant_fp8_ue8m0", round_keys),
            mock.patch.object(v41_blocks, "fake_quant_fp8_ue8m0", lambda x: x),
        ):
            return _draft_block(model, text, output, [states], tokens[len(states) - 1 :])

    return draft


def v4_dspark(
    text: Config, stages: int, weights: Arrays, embedding: np.ndarray, output: np.ndarray
) -> Drafter:
    """mlx-vlm cuts the window to its length only when it is given one position, as in decoding."""
    config = {"text_config": text, "n_mtp_layers": stages}
    config |= {"target_layer_ids": text["dspark_target_layer_ids"]}
    model = _load(deepseek_v4_dspark, config | {"markov_rank": text["dspark_markov_rank"]}, weights)
    model._input_embed = lambda tokens: mx.array(embedding)[tokens]

    def draft(states: np.ndarray, tokens: list[int]) -> np.ndarray:
        steps = [step for step in (states[:-1], states[-1:]) if len(step)]
        return _draft_block(model, text, output, steps, tokens[len(states) - 1 :])

    return draft


def inkling_dspark(config: Config, weights: Arrays, trunk: Any) -> Drafter:
    """`trunk` is mlx-vlm's. The head is handed each draft as if its sampler had picked it."""
    text = config["text_config"] | {"mtp_config": config["mtp_config"]}
    model = inkling2_dspark.Model(inkling2_dspark.ModelConfig.from_dict({"text_config": text}))
    model.load_weights([(name, mx.array(array)) for name, array in weights.items()])

    def draft(states: np.ndarray, tokens: list[int]) -> np.ndarray:
        first, *drafts = tokens[len(states) - 1 :]
        logits: list[np.ndarray] = []

        def pick(row: mx.array) -> mx.array:
            logits.append(np.array(row[0]))
            return mx.array([[*drafts, 0][len(logits) - 1]])

        model.draft_block(first, mx.array(states)[None], model.reset(trunk), len(drafts) + 2, pick)
        return np.stack(logits)

    return draft
