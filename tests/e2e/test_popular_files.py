"""The files that docs/models.md lists as popular: each family in its container and mix of types.

A GGUF file has the converter's tensors (tools/make_inventories.py), filled with random blocks, and
must give the logits of its twin in float32.
"""

import functools
import json
import re

import gguf
import numpy as np
import pytest
from block_pools import block_pool
from gguf_edits import Gguf
from program import FIXTURES, SANITIZED
from stores import add_to_ollama
from tiny_models import Tiny

IDS = [5, 260, 71, 133, 9, 200]
K_MIX = {"ffn_down|attn_v": "Q6_K Q4_K", "^output": "Q6_K", "": "Q4_K"}
TABLE = "per_layer_token_embd"

# A tensor takes the first pattern that matches it, and that pattern's types in turn by layer.
FILES = {
    "Qwen4 UD-Q4_K_XL": ("qwen4_exp", {"down_exps": "Q5_K Q6_K", "_exps": "Q4_K", "": "Q8_0"}),
    "Qwen4 UD-IQ4_XS": ("qwen4_exp", {"down_exps": "IQ4_XS", "_exps": "IQ3_S IQ3_XXS", "": "Q6_K"}),
    "Inkling-2-Mini Q4_K_M": ("inkling2_loop", K_MIX),
    "Flash-Next GSQ-RCO IQ2_XS": (
        "qwen4_exp",
        {"down_exps": "IQ4_NL Q2_0", "_exps": "IQ2_XS IQ3_XXS", TABLE: "IQ4_NL", "": "IQ3_S Q4_K"},
    ),
    "Qwen4 GSQ-RCO IQ3_XXS": (
        "qwen4_exp",
        {"down_exps": "IQ3_S IQ2_S", "_exps": "IQ3_XXS", TABLE: "BF16", "": "IQ4_XS"},
    ),
    "Gemma 4 QAT Q4_0": ("gemma4", {"token_embd": "Q6_K", "": "Q4_0"}),
    "Gemma 4 Q4_K_M": ("gemma4", {"down_exps": "Q5_1 Q8_0"} | K_MIX),
    "Flash-Next Q2_0": ("qwen4_exp", {"_exps": "Q2_0", TABLE: "IQ4_NL", "": "Q2_0 Q4_K"}),
    "Qwen3.6 UD-Q4_K_XL": ("qwen3_5_moe", {"down_exps": "Q5_K", "_exps": "Q4_K", "": "Q8_0"}),
    "Flash-Next UD-Q4_K_XL": (
        "qwen4_exp",
        {"down_exps": "Q5_1 Q8_0", "_exps": "Q4_K", TABLE: "IQ4_NL", "": "Q8_0"},
    ),
    "Flash-Next UD-IQ4_XS": (
        "qwen4_exp",
        {f"down_exps|{TABLE}": "IQ4_NL", "_exps": "IQ3_S", "": "Q8_0"},
    ),
    "Flash-Next Coder IQ1_M": (
        "qwen4_exp",
        {"down_exps": "IQ4_NL", "_exps": "IQ1_M IQ3_S", "": "Q4_K"},
    ),
    "DeepSeek V4.1 UD-IQ1_S": (
        "deepseek_v41",
        {"down_exps": "IQ2_XXS IQ3_XXS", "_exps": "IQ1_S IQ2_XXS", TABLE: "IQ4_NL", "": "Q5_K"},
    ),
    "Qwen3-Coder-30B Q4_K_M": ("qwen3_moe", K_MIX),
    "GLM-5.3-Flash UD-IQ1_S": ("glm5_next", {"down_exps": "IQ3_XXS", "_exps": "IQ1_S", "": "Q5_K"}),
    "GLM-5.3-Flash Q2": ("glm5_next", {"down_exps": "Q2_K", "_exps": "IQ2_XXS", "": "Q8_0"}),
    "gpt-oss MXFP4": ("gpt_oss", {"_exps": "MXFP4", "": "Q8_0"}),
    "DeepSeek V4 Q2": (
        "deepseek_v4",
        {"down_exps": "Q2_K", "_exps": "IQ2_XXS", "compressor|indexer|hc_|embd": "F16", "": "Q8_0"},
    ),
    "DeepSeek V4 UD-IQ1_S": (
        "deepseek_v4",
        {"down_exps": "MXFP4 IQ3_XXS", "_exps": "IQ1_S", "": "Q6_K"},
    ),
    "Qwen3.6 UD-IQ2_XXS": (
        "qwen3_5_moe",
        {"down_exps": "IQ2_S IQ3_XXS", "_exps": "IQ2_XXS", "": "Q5_K"},
    ),
    "GLM-5.2 UD-IQ1_S": (
        "glm_moe_dsa",
        {"down_exps": "IQ3_XXS", "_exps": "IQ1_S IQ2_XXS", "": "Q5_K"},
    ),
    "GLM-4.7-Flash Q4_K_M": ("glm4_moe_lite", K_MIX),
    "Qwen3-Coder-Next Q4_K_M": ("qwen3_next", K_MIX),
    "Kimi K3 UD-IQ1_S": ("kimi_k3", {"_exps": "IQ1_S IQ2_XXS", "embd|^output": "Q6_K", "": "Q8_0"}),
}

pytestmark = pytest.mark.skipif(
    SANITIZED, reason="the fixtures and test_weight_types.py do as much"
)


@functools.cache
def pool_of(kind):
    return block_pool(kind, np.random.default_rng(0))


def type_of(name, columns, mix):
    """As llama-quantize does, it falls back to a type whose blocks divide the rows."""
    kinds = next(kinds for pattern, kinds in mix.items() if re.search(pattern, name)).split()
    layer = int(name.split(".")[1]) if name.startswith("blk.") else 0
    fits = (kinds[layer % len(kinds)], "Q5_0", "F16")
    return next(kind for kind in fits if columns % pool_of(kind)[2].shape[1] == 0)


def unquantized(name, kind, shape, rng):
    if kind == "I32":  # distinct experts for each token
        return np.broadcast_to(np.arange(shape[1], dtype=np.int32), shape).copy()
    mean = -0.5 if name.endswith("ssm_a") else bool(re.search("norm|scale|freqs|clip", name))
    return mean + rng.standard_normal(shape, np.float32) / 16


def twins(family, mix):
    inventory = json.loads((FIXTURES / "inventories" / f"{family}.json").read_text())
    files, rng = [Gguf(Tiny("gguf_deepseek_v41").path) for _ in range(2)], np.random.default_rng(0)
    for file in files:
        file.architecture, file.tensors = inventory["architecture"], {}
        file.keys = {key: entry for key, entry in file.keys.items() if key.startswith("tokenizer.")}
        for key, (value, *types) in inventory["keys"].items():
            file.keys[f"{file.architecture}.{key}"] = (value, *map(gguf.GGUFValueType, types))
    for name, (kind, *shape) in inventory["tensors"].items():
        if kind in ("F32", "I32"):
            values = unquantized(name, kind, shape, rng)
            files[0].tensors[name] = (values, None)
        else:
            number, blocks, pool = pool_of(type_of(name, shape[-1], mix))
            chosen = rng.integers(len(pool), size=(*shape[:-1], shape[-1] // pool.shape[1]))
            values = pool[chosen].reshape(shape)
            files[0].tensors[name] = (blocks[chosen].view(np.int8), number, shape)
        files[1].tensors[name] = (values, None)
    return files


def assert_same_logits(cli, model, twin):
    expected = cli.logits(twin, IDS, "--precision", "f32")
    assert expected.std() > 0.1
    logits = cli.logits(model, IDS, "--precision", "f32")
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
    assert len(cli.generate(model, IDS, 2, "--ignore-eos", "--expert-cache", 2)["ids"]) == 2


@pytest.mark.parametrize(("family", "mix"), FILES.values(), ids=FILES)
def test_a_gguf_file(cli, tmp_path, family, mix):
    model, twin = twins(family, mix)
    assert_same_logits(cli, model.write(tmp_path / "a.gguf"), twin.write(tmp_path / "b.gguf"))


def test_qwen4_in_ollamas_store(cli, tmp_path):
    """In the dialect of Ollama's Qwen3.6, with a vision tower inside."""
    model, twin = twins("qwen4_exp", K_MIX)
    model.keys = {key.replace("qwen4exp.", "qwen4moe."): entry for key, entry in model.keys.items()}
    model.architecture = "qwen4moe"
    model.set("attention.head_count_kv", [0, model.get("attention.head_count_kv")])
    model.tensors = {name.replace("ssm_dt.bias", "ssm_dt"): t for name, t in model.tensors.items()}
    model.tensors["v.patch_embd.weight"] = (np.ones((8, 8), np.float32), None)
    store = cli.home / ".ollama/models"
    add_to_ollama(store, "registry.ollama.ai/library/qwen4/35b", model.write(tmp_path / "a.gguf"))
    assert_same_logits(cli, "qwen4:35b", twin.write(tmp_path / "b.gguf"))
