"""Random Qwen3 MoE models made of given weight types. Each comes with a twin in float32, whose
weights the types' own libraries decoded."""

import json
from pathlib import Path

import gguf
import numpy as np
import tensor_files
from block_pools import NEWER, block_pool
from tensor_files import Tensor

SCHEMES = Path(__file__).parent.parent / "format" / "schemes"
VOCABULARY = 64


def floats(array):
    return Tensor("F32", array.shape, np.asarray(array, np.float32).tobytes())


def write_folder(folder, tensors, layers, experts, **quantization):
    config = {
        "model_type": "qwen3_moe",
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 64,
        "moe_intermediate_size": 64,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "head_dim": 16,
        "num_experts": experts,
        "num_experts_per_tok": 2,
        "max_position_embeddings": 256,
    }
    settings = json.loads((SCHEMES / "config.json").read_text())["quantization_config"]
    folder.mkdir()
    tensor_files.write_json(
        folder / "config.json", config | {"quantization_config": settings | quantization}
    )
    tensor_files.write_shards(folder, tensors, 2, misalign=1)
    return folder


STACKS = ["blocks", "amax"]


def schemes():
    """The ways in which a safetensors file quantizes a single matrix."""
    names = tensor_files.read(SCHEMES / "model.safetensors")
    return sorted({name.split(".")[0] for name in names if ".expected" in name} - set(STACKS))


def safetensors_twins(parent, only=None, change=lambda name, tensor: tensor, **quantization):
    """Layers 0 to 2 have their experts one by one, and the last two as stacks."""
    vectors, random = tensor_files.read(SCHEMES / "model.safetensors"), np.random.default_rng(0)
    singles = only or schemes()
    plain = {
        name: floats(random.normal(size=(VOCABULARY, 64)) / 4)
        for name in ("model.embed_tokens.weight", "lm_head.weight")
    }
    plain["model.norm.weight"] = floats(np.ones(64))
    modules = []
    for layer in range(5):
        at = f"model.layers.{layer}."
        plain[at + "mlp.gate.weight"] = floats(random.normal(size=(2, 64)) / 8)
        plain |= {
            f"{at}{norm}_layernorm.weight": floats(np.ones(64))
            for norm in ("input", "post_attention")
        }
        plain |= {f"{at}self_attn.{norm}_norm.weight": floats(np.ones(16)) for norm in "qk"}
        modules += [f"{at}self_attn.{part}_proj" for part in "qkvo"]
    parts = ("gate", "up", "down")
    modules += [
        f"model.layers.{i}.mlp.experts.{e}.{p}_proj"
        for i in range(3)
        for e in (0, 1)
        for p in parts
    ]
    sources = {module: singles[i % len(singles)] for i, module in enumerate(modules)}
    sources |= {
        f"model.layers.{3 + i}.mlp.switch_mlp.{p}_proj": s
        for i, s in enumerate(STACKS)
        for p in parts
    }
    quantized, decoded = {}, {}
    for module, source in sources.items():
        decoded[module + ".weight"] = vectors[source + ".expected"]
        for name, tensor in vectors.items():
            own = name.startswith(source + ".") or (source in STACKS and name.startswith(source))
            if own and not name.endswith(".expected"):
                quantized[module + name.removeprefix(source)] = change(name, tensor)
    return [
        write_folder(parent / name, plain | tensors, 5, 2, **quantization)
        for name, tensors in (("quantized", quantized), ("decoded", decoded))
    ]


GGUF_TYPES = [
    "IQ1_S",
    "IQ1_M",
    "IQ2_XXS",
    "IQ2_XS",
    "IQ2_S",
    "IQ3_XXS",
    "IQ3_S",
    "TQ1_0",
    "TQ2_0",
    "NVFP4",
    "BF16",
    *NEWER,
]
SCALED = {"NVFP4": 0.01, "F8_E4M3": 0.001, "BF16": 0.7, "IQ3_S": 1.3}  # they get a .scale


def gguf_twins(parent, types=GGUF_TYPES):
    width, experts, layers, random = 256, 3, 4, np.random.default_rng(0)
    pools = {name: block_pool(name, random, SCALED.get(name, 1)) for name in types}
    paths = [parent / "quantized.gguf", parent / "decoded.gguf"]
    writers = [gguf.GGUFWriter(path, "qwen3moe") for path in paths]
    plain = {"output_norm": np.ones(width)}
    shapes = {}
    for layer in range(layers):
        at = f"blk.{layer}."
        plain |= {at + norm: np.ones(width) for norm in ("attn_norm", "ffn_norm")}
        plain |= {f"{at}attn_{norm}_norm": np.ones(64) for norm in "qk"}
        plain[at + "ffn_gate_inp"] = random.normal(size=(experts, width)) / 16
        shapes |= {f"{at}ffn_{part}_exps": (experts, width) for part in ("gate", "up", "down")}
        shapes |= {f"{at}attn_{part}": (width,) for part in ("q", "k", "v", "output")}
    shapes |= {"token_embd": (VOCABULARY,), "output": (VOCABULARY,)}
    # The experts come first, so that they have as many of the types as they can.
    for i, (module, shape) in enumerate(sorted(shapes.items(), key=lambda item: -len(item[1]))):
        name = types[-1 - i % len(types) if module.startswith("blk") else 0]
        number, blocks, values = pools[name]
        chosen = random.integers(len(blocks), size=(*shape, width // values.shape[1]))
        weights = values[chosen].reshape(*shape, width)
        stored = blocks[chosen].view(np.int8)
        writers[0].add_tensor(module + ".weight", stored, raw_shape=weights.shape, raw_dtype=number)
        if name in SCALED:
            factors = np.float32(SCALED[name] * random.uniform(0.5, 1, shape[:-1] or 1))
            writers[0].add_tensor(module + ".scale", factors)
            weights = weights * factors.reshape(*shape[:-1], 1, 1)
        writers[1].add_tensor(module + ".weight", weights)
    for writer in writers:
        writer.add_block_count(layers)
        writer.add_context_length(256)
        writer.add_embedding_length(width)
        writer.add_feed_forward_length(width)
        writer.add_head_count(4)
        writer.add_head_count_kv(4)
        writer.add_key_length(64)
        writer.add_layer_norm_rms_eps(1e-6)
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
        writer.add_expert_feed_forward_length(width)
        for name, array in plain.items():
            writer.add_tensor(name + ".weight", np.float32(array))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    return paths
