"""A random Qwen3 MoE whose experts are large enough to show in memory and in bytes read."""

import numpy as np
import tensor_files
from tensor_files import Tensor

HIDDEN, HEAD, VOCABULARY = 128, 64, 320


def write(folder, layers=6, experts=16, intermediate=1024):
    """Returns the bytes of its weights."""
    shapes = {
        "model.embed_tokens": (VOCABULARY, HIDDEN),
        "lm_head": (VOCABULARY, HIDDEN),
        "model.norm": (HIDDEN,),
    }
    for layer in range(layers):
        own = {"input_layernorm": (HIDDEN,), "post_attention_layernorm": (HIDDEN,)}
        own |= {f"self_attn.{name}_norm": (HEAD,) for name in "qk"}
        own |= {f"self_attn.{name}_proj": (HIDDEN, HIDDEN) for name in "qkvo"}
        own["mlp.gate"] = (experts, HIDDEN)
        for expert in range(experts):
            for name in ("gate", "up"):
                own[f"mlp.experts.{expert}.{name}_proj"] = (intermediate, HIDDEN)
            own[f"mlp.experts.{expert}.down_proj"] = (HIDDEN, intermediate)
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in own.items()}
    # Of either sign, and from 1/32 to 1/16 in size. Each tensor is another window on the same bits.
    bits = np.random.default_rng(1).integers(0, 1 << 16, 1 << 22, np.uint16) & 0x807F | 0x3D00
    tensors = {
        f"{name}.weight": Tensor("BF16", shape, bits[97 * i :][: np.prod(shape)].tobytes())
        for i, (name, shape) in enumerate(shapes.items())
    }
    folder.mkdir()
    tensor_files.write(folder / "model.safetensors", tensors)
    config = {
        "model_type": "qwen3_moe",
        "hidden_size": HIDDEN,
        "moe_intermediate_size": intermediate,
        "head_dim": HEAD,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "num_hidden_layers": layers,
        "num_experts": experts,
        "num_experts_per_tok": 2,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 16384,
    }
    tensor_files.write_json(folder / "config.json", config)
    return (folder / "model.safetensors").stat().st_size


def ids(count):
    return np.random.default_rng(2).integers(3, 256, count).tolist()
