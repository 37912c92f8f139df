"""Random weights for a tiny model, and the folder that the hub would hold for them."""

from pathlib import Path

import tensor_files
import torch
from hub_layout import Shapes, logit_count, text_config
from made_up_tokenizer import write_tokenizer
from model_configs import Config

Weights = dict[str, torch.Tensor]

_DTYPE_NAMES = {
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e8m0fnu: "F8_E8M0",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.uint32: "U32",
    torch.int64: "I64",
}
_ROUTING_BIASES = ("e_score_correction_bias", "expert_bias")
_ALWAYS_F32 = ("A_log", *_ROUTING_BIASES)
_LOGIT_SPREAD = 2.5


def _random_tensor(name: str, shape: tuple[int, ...], config: Config) -> torch.Tensor:
    noise = torch.randn(shape)
    if name.endswith(_ROUTING_BIASES):
        return 0.2 * noise - 0.6  # some biased scores are negative, below a mask of zeros
    if name.endswith("A_log"):
        return 0.7 * noise - 1.5  # slow enough decay for the state to matter
    if len(shape) == 1:
        # In steps of 1/128, so that a converter adds 1 to a bfloat16 without rounding.
        offset = (32 * noise).round().clamp(-96, 96) / 128
        final = "model.language_model.norm" if config["model_type"] == "gemma4" else "model.norm"
        if name == f"{final}.weight" and config["tie_word_embeddings"]:
            return (1 + offset) * noise.roll(1).sign()  # or every token would predict itself
        adds_one = "linear_key_head_dim" in text_config(config) and "linear_attn.norm" not in name
        around_zero = adds_one or name.endswith(".bias")
        return offset if around_zero else 1 + offset
    gain = _LOGIT_SPREAD if "embed_tokens" in name or "lm_head" in name else 1.0
    return noise * gain / shape[-1] ** 0.5


def random_weights(config: Config, shapes: Shapes) -> Weights:
    dtype = getattr(torch, config.get("torch_dtype") or text_config(config)["dtype"])
    return {
        name: _random_tensor(name, shape, config).to(
            torch.float32 if name.endswith(_ALWAYS_F32) else dtype
        )
        for name, shape in shapes.items()
    }


def as_stored(weights: Weights) -> tensor_files.Tensors:
    return {
        name: tensor_files.Tensor(
            _DTYPE_NAMES[weight.dtype],
            tuple(weight.shape),
            weight.flatten().view(torch.uint8).numpy().tobytes(),
        )
        for name, weight in weights.items()
    }


def write_checkpoint(
    folder: Path, config: Config, weights: Weights, shards: int = 1, misalign: int = 0
) -> None:
    folder.mkdir(parents=True)
    tensor_files.write_json(folder / "config.json", config)
    write_tokenizer(folder, logit_count(config), "text_config" in config)
    tensor_files.write_shards(folder, as_stored(weights), shards, misalign)
