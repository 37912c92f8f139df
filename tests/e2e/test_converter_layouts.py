"""The same weights as other converters lay them out give the oracle's logits."""

import re

import numpy as np
import pytest
from gguf_edits import Gguf
from tensor_files import Tensor
from tiny_models import Tiny, each

QWEN4_GGUF = Tiny("gguf_qwen4_exp_q8_0")
TABLE = "per_layer_token_embd.weight"


def assert_matches(cli, model, tiny):
    logits = cli.logits(model, tiny.ids, "--precision", "f32")
    np.testing.assert_allclose(logits, tiny.logits, rtol=0, atol=1e-3)


def test_ollama_lists_heads_by_layer(cli, tmp_path):
    tiny = Tiny("gguf_qwen3_5_moe_fused")
    file = Gguf(tiny.path)
    heads, recurrent = file.get("attention.head_count_kv"), file.get("attention.recurrent_layers")
    file.set("attention.head_count_kv", [0 if linear else heads for linear in recurrent])
    file.set("attention.recurrent_layers", None)
    file.set("full_attention_interval", None)
    file.tensors = {name.replace("ssm_dt.bias", "ssm_dt"): t for name, t in file.tensors.items()}
    assert_matches(cli, file.write(tmp_path / "sha256-0123"), tiny)


def test_ik_llama_cpp_flattens_the_heads_of_mla(cli, tmp_path):
    tiny = Tiny("gguf_deepseek_v3_q4_0")
    file = Gguf(tiny.path)
    for name, (data, kind) in list(file.tensors.items()):
        if re.search("attn_[kv]_b", name):
            file.tensors[name] = (data.reshape(-1, data.shape[-1]), kind)
            file.tensors[re.sub("attn_[kv]_b", "attn_kv_b", name)] = file.tensors[name]
    assert_matches(cli, file.write(tmp_path / "ik.gguf"), tiny)


@pytest.mark.parametrize(("experts", "grouped"), [(256, True), (384, False)], ids=["V3", "Kimi-K2"])
def test_older_deepseek_files_get_their_groups(cli, tmp_path, experts, grouped):
    """The 61 layers that both have, of which all layers but the last are dense here."""
    tiny = Tiny("gguf_deepseek_v3_q4_0")
    file, rng = Gguf(tiny.path), np.random.default_rng(0)
    for name, (data, kind) in list(file.tensors.items()):
        if name.startswith("blk.1."):
            del file.tensors[name]
            if "_exps" in name:
                data = data[np.arange(experts) % len(data)]
            elif "ffn_gate_inp" in name or "exp_probs_b" in name:
                data = rng.standard_normal((experts, *data.shape[1:]), np.float32) / 8
            file.tensors[name.replace("blk.1.", "blk.60.")] = (data, kind)
    for name in [name for name in file.tensors if name.startswith("blk.0.")]:
        file.tensors |= {name.replace(".0.", f".{i}."): file.tensors[name] for i in range(60)}
    for key, value in {"block_count": 61, "leading_dense_block_count": 60}.items():
        file.set(key, value)
    file.set("expert_count", experts)
    file.set("expert_used_count", 8)

    def hashes(groups, kept):
        file.set("expert_group_count", groups)
        file.set("expert_group_used_count", kept)
        return cli.hashes(file.write(tmp_path / f"{groups}.gguf"), tiny.ids[:8])

    flat, in_groups = hashes(1, 1), hashes(8, 4)
    assert flat != in_groups
    assert hashes(None, None) == (in_groups if grouped else flat)


def test_an_indexer_that_lost_its_ratio_still_selects(cli, tmp_path):
    file = Gguf(QWEN4_GGUF.path)
    file.set("attention.compress_ratios", [0] * file.get("block_count"))
    assert_matches(cli, file.write(tmp_path / "model.gguf"), QWEN4_GGUF)


def test_qwen4_with_no_tensor_fused(cli, tmp_path):
    file = Gguf(QWEN4_GGUF.path)
    pairs = {
        "attn_qkv_gate": ("attn_qkv", "attn_gate", file.get("ssm.inner_size")),
        "ssm_beta_alpha": ("ssm_beta", "ssm_alpha", file.get("ssm.time_step_rank")),
        "down_inject": ("down", "inject", file.get("hyper_connection.count")),
    }
    for fused, (first, second, last_rows) in pairs.items():
        names = [name for name in file.tensors if fused in name]
        assert names
        for name in names:
            data, kind = file.tensors.pop(name)
            file.tensors[name.replace(fused, first)] = (data[:-last_rows], kind)
            file.tensors[name.replace(fused, second)] = (data[-last_rows:], kind)
    assert_matches(cli, file.write(tmp_path / "model.gguf"), QWEN4_GGUF)


@each(QWEN4_GGUF.name, "gguf_deepseek_v41")
def test_a_table_in_a_file_of_its_own(cli, tmp_path, tiny):
    file, folder = Gguf(tiny.path), tmp_path / "files"
    folder.mkdir()
    table = file.tensors.pop(TABLE)
    model = file.write(folder / "no-ple-Tiny-Q8_0.gguf")
    assert "ple-" in cli.failure("score", model, "--ids", "5,6").replace(str(model), "")
    for name, data in {"ple-Other-F16": table[0][::-1], "ple-Tiny-F16": table[0]}.items():
        file.tensors = {TABLE: (data, table[1])}
        file.write(folder / f"{name}.gguf")
    assert_matches(cli, folder, tiny)
    cli.output("pack", model, "-o", tmp_path / "packed")
    assert_matches(cli, tmp_path / "packed", tiny)


def joined(parts):
    rows = sum(part.shape[0] for part in parts)
    return Tensor(parts[0].dtype, (rows, *parts[0].shape[1:]), b"".join(p.data for p in parts))


def test_qwen4_as_mlx_lm_writes_it(cli, tmp_path):
    """Joined gates, a table for each head, and no constants for the hash."""

    def convert(tensors):
        tensors = {n.replace(".language_model", ""): t for n, t in tensors.items()}
        for name in [name for name in tensors if "block_inject" in name]:
            down = name.replace("block_inject_weight", "input_mix_weight_down")
            tensors[down] = joined([tensors[down], tensors.pop(name)])
        for name in [name for name in tensors if name.endswith("ngram_heads_vocab_sizes")]:
            module = name.removesuffix("ngram_heads_vocab_sizes")
            sizes = np.frombuffer(tensors.pop(name).data, np.int64).tolist()
            del tensors[f"{module}ngram_heads_offsets"], tensors[f"{module}layer_multipliers"]
            table = joined(
                [tensors.pop(f"{module}ngram_embedding.shard_{i}.weight") for i in range(12)]
            )
            row_bytes, first = len(table.data) // table.shape[0], 0
            for head, rows in enumerate(sizes):
                data = table.data[first * row_bytes : (first := first + rows) * row_bytes]
                tensors[f"{module}ngram_embedding.{head}.weight"] = Tensor(
                    table.dtype, (rows, table.shape[1]), data
                )
        return tensors

    tiny = Tiny("qwen4_moe")
    assert_matches(cli, tiny.rewrite(tmp_path, convert), tiny)


def test_deepseek_v41_as_mlx_vlm_writes_it(cli, tmp_path):
    """Stacked experts, other names, and an axis for the groups of the output projection."""
    words = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}

    def convert(tensors):
        result, stacks = {}, {}
        for name, tensor in tensors.items():
            name = re.sub(r"\bw[123]\b", lambda match: words[match[0]], name)
            name = "language_model." + re.sub(r"^embed\.", "embed_tokens.", name)
            if match := re.search(r"\.experts\.(\d+)\.", name):
                stacks.setdefault(name.replace(match[0], ".switch_mlp."), {})[int(match[1])] = (
                    tensor
                )
            elif ".wo_a." in name:
                result[name] = tensor._replace(shape=(2, tensor.shape[0] // 2, *tensor.shape[1:]))
            else:
                result[name] = tensor
        for name, experts in stacks.items():
            stack = joined([experts[i] for i in range(len(experts))])
            result[name] = stack._replace(shape=(len(experts), *experts[0].shape))
        return result

    tiny = Tiny("mlx_deepseek_v41")
    assert_matches(cli, tiny.rewrite(tmp_path, convert), tiny)
