"""gpt-oss as published, with MXFP4 experts."""

from pathlib import Path

import torch
from hub_layout import trunk_shapes
from model_configs.gqa import GPT_OSS
from oracle import write_expected
from tiny_checkpoint import random_weights, write_checkpoint
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

_CONFIG = GPT_OSS | {"hidden_size": 64, "intermediate_size": 32, "num_local_experts": 4}
_CONFIG |= {"num_attention_heads": 2, "num_key_value_heads": 1}


def make_gpt_oss_mxfp4(folder: Path) -> None:
    weights = random_weights(_CONFIG, trunk_shapes(_CONFIG))
    stored = dict(weights)
    for name in [name for name in weights if name.endswith("_proj")]:
        experts, inputs, outputs = stored.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        # The first product is large enough to reach the clamp at times.
        least = 123 if "gate_up" in name else 119
        scales = torch.randint(least, least + 2, blocks.shape[:-1], dtype=torch.uint8)
        stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        weights[name] = convert_moe_packed_tensors(blocks, scales)
    write_checkpoint(folder, _CONFIG | {"quantization_config": {"quant_method": "mxfp4"}}, stored)
    write_expected(folder, _CONFIG, weights)
