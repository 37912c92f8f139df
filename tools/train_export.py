"""Writes the trained demo model as an MLX 4-bit folder, with its head in mtp.safetensors.

Usage: train_export.py WORK FOLDER
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from model_configs import END_OF_TEXT, TURN_END
from safetensors.torch import load_file, save_file
from tensor_files import write_json
from train_network import GROUP, TEXT_CONFIG, Weights, quantize, stored_bits

TRUNK_PREFIX = "language_model."


def is_shifted_norm(name: str) -> bool:
    """MLX stores these with their 1 already added."""
    return "norm" in name and "linear_attn" not in name


def _in_mlx_layout(name: str, tensor: torch.Tensor) -> Weights:
    if not name.startswith("mtp."):
        name = TRUNK_PREFIX + name
    block, _, projection = name.partition(".experts.")
    if projection:
        parts = ("gate", "up") if projection == "gate_up_proj" else ("down",)
        slabs = zip(parts, tensor.chunk(len(parts), 1), strict=True)
        return {f"{block}.switch_mlp.{part}_proj.weight": slab for part, slab in slabs}
    if name.endswith("conv1d.weight"):
        return {name: tensor.mT}
    return {name: tensor + 1 if is_shifted_norm(name) else tensor}


def _packed(module: str, matrix: torch.Tensor, bits: int) -> Weights:
    codes, scales, biases = quantize(matrix, bits)
    fields = codes.flatten(-2).unflatten(-1, (-1, 32 // bits)).numpy().astype(np.uint32)
    words = np.bitwise_or.reduce(fields << np.arange(0, 32, bits, dtype=np.uint32), -1)
    return {
        f"{module}.weight": torch.from_numpy(words),
        f"{module}.scales": scales.squeeze(-1).bfloat16(),
        f"{module}.biases": biases.squeeze(-1).bfloat16(),
    }


def main(work: Path, folder: Path) -> None:
    stored: Weights = {}
    settings: dict[str, Any] = {"group_size": GROUP, "bits": 4, "mode": "affine"}
    for original in load_file(work / "float.safetensors").items():
        for name, tensor in _in_mlx_layout(*original).items():
            module, bits = name.removesuffix(".weight"), stored_bits(name, tensor)
            stored |= _packed(module, tensor, bits) if bits else {name: tensor}
            if bits and bits != settings["bits"]:
                settings[module] = {"group_size": GROUP, "bits": bits}

    folder.mkdir(parents=True, exist_ok=True)
    for file, prefix in (("model", TRUNK_PREFIX), ("mtp", "mtp.")):
        part = {name: t.contiguous() for name, t in stored.items() if name.startswith(prefix)}
        save_file(part, folder / f"{file}.safetensors", {"format": "mlx"})
    stops = {"eos_token_id": [TURN_END, END_OF_TEXT]}
    config = {
        "architectures": ["Qwen3_5MoeForConditionalGeneration"],
        "model_type": "qwen3_5_moe",
        "text_config": TEXT_CONFIG | {"dtype": "bfloat16"},
        "quantization": settings,
    }
    write_json(folder / "config.json", config | stops)
    sampling = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95}
    write_json(folder / "generation_config.json", stops | sampling)
    for file in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copyfile(work / file, folder / file)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
