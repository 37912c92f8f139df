#!/usr/bin/env python3
"""Writes tests/fixtures/inventories: what llama.cpp's converter makes of a model, less the weights.

These models are 256 wide, so that a test can fill them with any weight type.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import tensor_files
from deepseek_v4_fixtures import PUBLISHED, TWO_LAYERS
from deepseek_v4_layout import published_headers
from deepseek_v41_layout import tensors_of
from gguf_fixture import LlamaCpp, convert, ready_deepseek_v41
from hub_layout import Shapes, logit_count, trunk_shapes
from inkling2_layout import inkling2, inkling2_shapes, loop
from made_up_tokenizer import write_tokenizer
from make_deepseek_v41_fixtures import draw_tensors
from model_configs import Config
from model_configs.glm import GLM4_MOE_LITE, GLM_MOE_DSA, glm5_next
from model_configs.gqa import GPT_OSS, gemma4
from model_configs.kimi import KIMI_K3
from model_configs.qwen import QWEN3_MOE, QWEN3_NEXT, qwen3_5_moe
from qwen4_layout import hash_numbers, qwen4_exp, qwen4_shapes
from tensor_files import Tensor, Tensors

_FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
_WIDE = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256}
_QWEN = _WIDE | {"num_experts": 3, "num_experts_per_tok": 2, "shared_expert_intermediate_size": 32}
_MLA = _WIDE | {"n_routed_experts": 3, "q_lora_rank": 32, "qk_nope_head_dim": 32}


def _zeros(shapes: Shapes) -> Tensors:
    return {name: Tensor("BF16", shape) for name, shape in shapes.items()}


def _write(config: Config, tensors: Tensors, folder: Path) -> None:
    folder.mkdir()
    tensor_files.write_json(folder / "config.json", config)
    tensor_files.write_hollow(folder / "model.safetensors", tensors)
    write_tokenizer(folder, logit_count(config))


def _plain(config: Config) -> Callable[[Path], None]:
    return partial(_write, config, _zeros(trunk_shapes(config)))


def _qwen4_exp(folder: Path) -> None:
    config = qwen4_exp(**_QWEN, hc_count=2, hc_lowrank=32, heads_per_ngram=1, ple_embed_dim=320)
    numbers = {
        name: Tensor("I64", (len(row),), np.array(row, np.int64).tobytes())
        for name, row in hash_numbers(config).items()
    }
    _write(config, numbers | _zeros(qwen4_shapes(config)), folder)


def _inkling(folder: Path) -> None:
    layers = {"num_hidden_layers": 3, "n_layers_per_attn_res_block": 1, "local_layer_ids": [0, 1]}
    config = inkling2(
        hidden_size=256, intermediate_size=288, loop_config=loop(1, 3, 3, 4), **layers
    )
    _write(config, _zeros(inkling2_shapes(config)), folder)


def _deepseek_v4(folder: Path) -> None:
    config = TWO_LAYERS | _WIDE | PUBLISHED
    _write(config, published_headers(config), folder)


def _deepseek_v41(folder: Path) -> None:
    shutil.copytree(_FIXTURES / "fp8_deepseek_v41", folder, ignore=shutil.ignore_patterns("model*"))
    config = json.loads((folder / "config.json").read_text())
    config["text_config"] |= _WIDE | {"n_routed_experts": 3}
    tensor_files.write_json(folder / "config.json", config)
    stored = draw_tensors(np.random.default_rng(0), tensors_of(config), config, True)[0]
    tensor_files.write(folder / "model.safetensors", stored)
    ready_deepseek_v41(folder)


def _kimi_k3(folder: Path) -> None:
    text = KIMI_K3["text_config"] | _WIDE | {"routed_expert_hidden_size": 256, "q_lora_rank": 32}
    config = KIMI_K3 | {"text_config": text | {"num_experts": 3}}
    tensors = _zeros(trunk_shapes(config))
    for name in [name for name in tensors if ".experts." in name]:
        rows, columns = tensors.pop(name).shape
        tensors[f"{name}_packed"] = Tensor("U8", (rows, columns // 2))
        tensors[f"{name}_scale"] = Tensor("U8", (rows, columns // 32))
    _write(config, tensors, folder)


_SOURCES: dict[str, Callable[[Path], None]] = {
    "deepseek_v4": _deepseek_v4,
    "deepseek_v41": _deepseek_v41,
    "gemma4": _plain(gemma4(**_WIDE | {"moe_intermediate_size": 96}, num_experts=3)),
    "glm4_moe_lite": _plain(GLM4_MOE_LITE | _MLA),
    "glm5_next": _plain(glm5_next(**_MLA)),
    "glm_moe_dsa": _plain(GLM_MOE_DSA | _MLA),
    "gpt_oss": _plain(GPT_OSS | {"hidden_size": 96, "intermediate_size": 96}),
    "inkling2_loop": _inkling,
    "kimi_k3": _kimi_k3,
    "qwen3_5_moe": _plain(qwen3_5_moe(**_QWEN)),
    "qwen3_moe": _plain(QWEN3_MOE | _WIDE | {"num_experts": 3, "num_experts_per_tok": 2}),
    "qwen3_next": _plain(QWEN3_NEXT | _QWEN),
    "qwen4_exp": _qwen4_exp,
}
_WITH_HEADS = ("glm4", "glm_moe", "qwen3_5", "qwen3_next", "qwen4")


def _inventory(path: Path) -> dict[str, Any]:
    """A key has its value and types, and a tensor its type and shape."""
    reader = gguf.GGUFReader(path)
    architecture = reader.fields["general.architecture"].contents()
    keys = {
        key.removeprefix(f"{architecture}."): [field.contents(), *field.types]
        for key, field in reader.fields.items()
        if key.startswith(f"{architecture}.")
    }
    tensors = {t.name: [t.tensor_type.name, *t.shape[::-1].tolist()] for t in reader.tensors}
    return {"architecture": architecture, "keys": keys, "tensors": tensors}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("converter", type=Path, help="llama.cpp's convert_hf_to_gguf.py")
    parser.add_argument("names", nargs="*", default=list(_SOURCES), help="default: all")
    args = parser.parse_args()
    (_FIXTURES / "inventories").mkdir(exist_ok=True)
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch:
            source, converted = Path(scratch, "source"), Path(scratch, "model.gguf")
            _SOURCES[name](source)
            flags = ["--no-mtp"] if name.startswith(_WITH_HEADS) else []
            convert(LlamaCpp(args.converter, Path()), source, converted, "BF16", *flags)
            text = json.dumps(_inventory(converted), separators=(",", ":"))
        (_FIXTURES / "inventories" / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
