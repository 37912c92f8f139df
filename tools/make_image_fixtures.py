#!/usr/bin/env python3
"""Writes tests/fixtures/images: tiny models with vision towers, and what transformers replies."""

import argparse
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from gguf_fixture import LlamaCpp, convert
from hub_layout import Shapes, side_shapes, text_config, trunk_shapes
from mlx_vlm.utils import load_model, save_weights
from model_configs import Config
from model_configs.qwen import qwen3_5_moe
from qwen4_fixtures import qwen4_weights
from qwen4_layout import qwen4_moe, qwen4_side_shapes
from tensor_files import write_json
from tiny_checkpoint import Weights, random_weights, write_checkpoint

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests/support"))

from pictures import CONVERSATIONS, message  # noqa: E402

REPLY_TOKENS, ALTERNATIVES = 20, 3
WIDTH, INNER, SIDE = 16, 28, 5
# In the spare rows of the vocabulary.
MARKS = {"<|vision_start|>": 272, "<|image_pad|>": 273, "<|vision_end|>": 274}
TEMPLATE = (
    "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\\n' }}"
    "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '" + "".join(MARKS) + "' }}"
    "{% endfor %}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
PREPROCESSOR = {
    "size": {"shortest_edge": 64 * 1024, "longest_edge": 96 * 1024},
    "patch_size": 16,
    "temporal_patch_size": 2,
    "merge_size": 2,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "processor_class": "Qwen3VLProcessor",
    "image_processor_type": "Qwen2VLImageProcessorFast",
}
# Pair 7 would turn by the line, but lies past its section.
ROPE = {
    "mrope_interleaved": True,
    "mrope_section": [4, 2, 2],
    "rope_type": "default",
    "rope_theta": 100,
    "partial_rotary_factor": 0.5,
}


def with_tower(config: Config) -> Config:
    vision = {
        "model_type": config["model_type"],
        "depth": 2,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_heads": 2,
        "num_position_embeddings": SIDE**2,
        "out_hidden_size": text_config(config)["hidden_size"],
        "patch_size": 16,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
        "deepstack_visual_indexes": [],
    }
    keys = ("vision_start_token_id", "image_token_id", "vision_end_token_id")
    return config | {"vision_config": vision} | dict(zip(keys, MARKS.values(), strict=True))


def tower_weights(config: Config) -> Weights:
    modules: Shapes = {"patch_embed.proj": (WIDTH, 3 * 2 * 16 * 16), "merger.norm": (WIDTH,)}
    modules["merger.linear_fc1"] = (4 * WIDTH, 4 * WIDTH)
    modules["merger.linear_fc2"] = (text_config(config)["hidden_size"], 4 * WIDTH)
    block: Shapes = {"norm1": (WIDTH,), "norm2": (WIDTH,), "attn.qkv": (3 * WIDTH, WIDTH)}
    block |= {"attn.proj": (WIDTH, WIDTH), "mlp.linear_fc1": (INNER, WIDTH)}
    block["mlp.linear_fc2"] = (WIDTH, INNER)
    modules |= {f"blocks.{i}.{name}": shape for i in range(2) for name, shape in block.items()}
    weights = {"pos_embed.weight": torch.randn(SIDE**2, WIDTH) / 2}
    for name, shape in modules.items():
        noise = torch.randn(shape)
        weights[f"{name}.weight"] = 1 + noise / 4 if len(shape) == 1 else noise / shape[1] ** 0.5
        weights[f"{name}.bias"] = torch.randn(shape[0]) / 8
    weights["patch_embed.proj.weight"].resize_(WIDTH, 3, 2, 16, 16)
    return {f"model.visual.{name}": weight.bfloat16() for name, weight in weights.items()}


def write_model(folder: Path, config: Config, weights: Weights) -> None:
    weights = {name: weight for name, weight in weights.items() if ".visual." not in name}
    weights["lm_head.weight"][min(MARKS.values()) :] = 0  # so that no reply has one
    write_checkpoint(folder, config, weights | tower_weights(config))
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = tokenizer["added_tokens"]
    added += [added[0] | {"id": id, "content": mark} for mark, id in MARKS.items()]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, separators=(",", ":")) + "\n")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    write_json(folder / "preprocessor_config.json", PREPROCESSOR)


def reply(model: Any, processor: Any, parts: list[Any]) -> dict[str, Any]:
    inputs = processor.apply_chat_template(
        [message(*parts)],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    model.generation_config.eos_token_id = None
    output = model.generate(
        **inputs,
        do_sample=False,
        max_new_tokens=REPLY_TOKENS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    best = torch.cat(output.logits).log_softmax(-1).topk(ALTERNATIVES)
    return {
        "prompt": inputs["input_ids"][0].tolist(),
        "greedy": best.indices[:, 0].tolist(),
        "logprobs": best.values.double().round(decimals=5).tolist(),
    }


def replies(folder: Path) -> dict[str, Any]:
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    processor = transformers.AutoProcessor.from_pretrained(folder)
    return {name: reply(model, processor, parts) for name, parts in CONVERSATIONS.items()}


def convert_for_mlx(source: Path, folder: Path) -> None:
    """The steps of mlx-vlm's converter, without quantizing."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    save_weights(folder, load_model(source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("converter", type=Path, help="llama.cpp's convert_hf_to_gguf.py")
    llama_cpp = LlamaCpp(parser.parse_args().converter, Path())
    output = ROOT / "tests/fixtures/images"
    shutil.rmtree(output, ignore_errors=True)
    torch.set_num_threads(1)
    torch.manual_seed(0)

    first = with_tower(qwen3_5_moe(hidden_size=20, rope_parameters=ROPE))
    weights = random_weights(first, trunk_shapes(first) | side_shapes(first))
    write_model(output / "qwen3_5_moe", first, weights)
    second = with_tower(qwen4_moe(hidden_size=20, hc_count=2, rope_parameters=ROPE))
    weights = qwen4_weights(second) | random_weights(second, qwen4_side_shapes(second))
    write_model(output / "qwen4_moe", second, weights)
    expected = {name: replies(output / name) for name in ("qwen3_5_moe", "qwen4_moe")}
    (output / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")

    # These keep every bit of the first, and so its replies.
    (output / "gguf").mkdir()
    convert(llama_cpp, output / "qwen3_5_moe", output / "gguf/tiny.gguf", "BF16", "--no-mtp")
    convert(llama_cpp, output / "qwen3_5_moe", output / "gguf/mmproj-BF16.gguf", "BF16", "--mmproj")
    convert_for_mlx(output / "qwen3_5_moe", output / "mlx")


if __name__ == "__main__":
    main()
