"""What is particular to DeepSeek V4.1. Its fixtures also join the oracle and same-bits tests."""

import json
import os
import re
import shutil

import numpy as np
import pytest
import tensor_files
from deepseek_v41_layout import engram_primes, token_classes
from mock_hub import MockHub
from packing import call
from program import SHARED, id_list, needs_third_party, not_sanitized
from tensor_files import Tensor, write_json
from tiny_models import Tiny, each
from tokenizers.pre_tokenizers import ByteLevel

F32 = ("--precision", "f32")
OFFICIAL = Tiny("fp8_deepseek_v41")
REFERENCE = SHARED / "reference/deepseek-v41/tiny"
both_layouts = each("fp8_deepseek_v41", "mlx_deepseek_v41")
needs_shared = needs_third_party(REFERENCE)


def text_config(model):
    return json.loads((model / "config.json").read_text())["text_config"]


def configure(model, **changes):
    config = json.loads((model / "config.json").read_text())
    config["text_config"] |= changes
    write_json(model / "config.json", config)
    return model


@not_sanitized
@needs_shared
def test_the_larger_reference_checkpoint(cli):
    ids = json.loads((REFERENCE / "expected.json").read_text())["ids"]
    expected = np.load(REFERENCE / "expected_logits.npy")
    np.testing.assert_allclose(cli.logits(REFERENCE, ids, *F32), expected, rtol=0, atol=1e-3)
    assert cli.hashes(REFERENCE, ids, "--chunk", 5, "--expert-cache", 3) == cli.hashes(
        REFERENCE, ids
    )


def test_first_token_in_the_fast_precision(cli):
    """Later ones are no test: rounded activations tip the model's own rounding and its picks."""
    logits, expected = cli.logits(OFFICIAL.path, OFFICIAL.ids[:1])[0], OFFICIAL.logits[0]
    assert np.linalg.norm(logits - expected) < 0.1 * np.linalg.norm(expected)


@not_sanitized
@both_layouts
def test_long_prompt_has_the_same_bits_in_any_chunks(cli, tiny):
    ids = np.random.default_rng(1).integers(0, 270, 700).tolist()
    expected = cli.hashes(tiny.path, ids)
    for options in (["--chunk", 5, "--threads", 1], ["--chunk", 129, "--threads", 3]):
        assert cli.hashes(tiny.path, ids, *options) == expected


@both_layouts
def test_packed_copy_has_the_same_bits_and_keeps_the_draft_stages(cli, tmp_path, tiny):
    packed = tmp_path / "packed"
    cli.output("pack", tiny.path, "--output", packed)
    assert cli.hashes(packed, tiny.ids) == cli.hashes(tiny.path, tiny.ids)
    draft = next(
        tensor
        for path in tiny.path.glob("*.safetensors")
        for name, tensor in tensor_files.read(path).items()
        if name.startswith("mtp.")
    )
    assert any(draft.data in path.read_bytes() for path in packed.iterdir())


@both_layouts
def test_pulled_copy_has_the_same_bits(cli, tmp_path, tiny):
    with MockHub() as hub:
        hub.add("org/model", tiny.path)
        call("pull", "org/model", "-o", tmp_path / "pulled", env=hub.environment(tmp_path / "hf"))
    assert cli.hashes(tmp_path / "pulled", tiny.ids) == cli.hashes(tiny.path, tiny.ids)


def test_state_is_stored_packed(cli):
    """A row of 64 numbers takes 36 bytes and its key 17, at ratios of 2 and of 1."""
    plan = ("plan", OFFICIAL.path, "--no-forecast", "--precision")
    plans = [cli.json(*plan, name) for name in ("fast", "f32")]
    for plan in plans:
        taken = (plan.get("vram") or plan["ram"])["state_bytes_per_token"]
        assert 1.5 * (36 + 17) <= taken <= 1.5 * (36 + 17) + 4 * 256 / 64


def test_expert_ids_past_255(cli, tmp_path):
    """The same experts, behind 300 that are never picked."""
    idle = 300

    def renumber(tensors):
        result = {}
        for name, tensor in tensors.items():
            if match := re.fullmatch(r"(.*\.experts\.)(\d+)(\..*)", name):
                first = int(match[2]) == 0
                for expert in [*range(idle * first), idle + int(match[2])]:
                    result[f"{match[1]}{expert}{match[3]}"] = tensor
                continue
            if ".ffn.gate." in name:
                row = np.float32(-100).tobytes() if "bias" in name else bytes(2 * tensor.shape[1])
                shape = (idle + tensor.shape[0], *tensor.shape[1:])
                tensor = Tensor(tensor.dtype, shape, row * idle + tensor.data)
            result[name] = tensor
        return result

    model = configure(OFFICIAL.rewrite(tmp_path, renumber), n_routed_experts=idle + 5)
    logits = cli.logits(model, OFFICIAL.ids, *F32, "--expert-cache", 2)
    np.testing.assert_allclose(logits, OFFICIAL.logits, rtol=0, atol=1e-3)


def engram_rows(config, classes, table):
    """[token, head], with NumPy's own generator."""
    bound = (2**63 - 1) // config["engram_compressed_vocab_size"] // 2
    rng = np.random.default_rng(10007 * config["engram_layer_ids"][table])
    terms = np.array(
        [[classes[2]] * back + classes[3:][: len(classes) - 3 - back] for back in range(4)]
    ).T
    hashes = np.bitwise_xor.accumulate(terms * (rng.integers(0, bound, 4) * 2 + 1), axis=1)
    primes = np.array(engram_primes(config)[table])
    return hashes[:, 1:].repeat(config["engram_n_heads"], 1) % primes + primes.cumsum() - primes


def test_tables_of_the_real_size(cli, tmp_path):
    """The rows that the prompt needs, at their places among 96 million in sparse files."""
    tables = {}

    def take_tables(tensors):
        tables.update(
            {name: tensors.pop(name) for name in list(tensors) if ".engram.embed." in name}
        )
        return tensors

    model = OFFICIAL.rewrite(tmp_path, take_tables)
    small = text_config(model)
    large = small | {"engram_vocab_size": 16_000_000}
    large["engram_num_embeddings"] = list(map(sum, engram_primes(large)))
    class_of = token_classes(model, small["vocab_size"])
    classes = [class_of[token] for token in [0, 1, 2, *OFFICIAL.ids]]
    for number, (name, tensor) in enumerate(tables.items()):
        table = small["engram_layer_ids"].index(int(name.split(".")[1]))
        grown = Tensor(tensor.dtype, (large["engram_num_embeddings"][table], tensor.shape[1]))
        rows = np.frombuffer(tensor.data, np.uint8).reshape(tensor.shape)
        places = (engram_rows(config, classes, table).ravel() for config in (small, large))
        with open(model / f"table-{number}.safetensors", "wb", buffering=0) as file:
            start = file.write(tensor_files.header({name: grown}))
            file.truncate(start + grown.size)
            for old, new in zip(*places, strict=True):
                os.pwrite(file.fileno(), rows[old], start + int(new) * tensor.shape[1])
    owners = {name: f"table-{number}.safetensors" for number, name in enumerate(tables)}
    owners |= dict.fromkeys(tensor_files.read(model / "model.safetensors"), "model.safetensors")
    write_json(model / tensor_files.INDEX, {"weight_map": owners})
    assert cli.hashes(configure(model, **large), OFFICIAL.ids) == cli.hashes(
        OFFICIAL.path, OFFICIAL.ids
    )


def test_token_classes_are_those_of_the_tokenizers_library(cli, tmp_path):
    """With two more tokens, the count of classes tells whether they share one."""
    pairs = [
        *("The| THE\n", "café|CAFE\u0301", "ﬁne|Fine", "\uff21\uff22|ab ", "İx|ix", "ßß|SSSS"),
        *("ΩΣ|ως", "ΩΣ|ωσ", "कि|क", "한|\u1112\u1161\u11ab", "1\u20dd2|①2", "x\ufffd|X\ufffd"),
        *("x \t\r\ny|x y", "x\u00a0y|x\u0301 \u0301 y", "x\u2028y|x y", "\u3000xy\u2028|xy"),
        *("\n\n|\t \u0301", "\u0301\u0302|\u0302\u0301", "\u2028\u2028|\u2029\u2029"),
    ]
    model = configure(OFFICIAL.copy(tmp_path), engram_compressed_vocab_size=1)
    spelling = ByteLevel(add_prefix_space=False, use_regex=False)
    counts = set()
    for pair in pairs:
        tokenizer = json.loads((OFFICIAL.path / "tokenizer.json").read_text())
        vocabulary = tokenizer["model"]["vocab"]
        for text in pair.split("|"):
            vocabulary[spelling.pre_tokenize_str(text)[0][0]] = len(vocabulary)
        write_json(model / "tokenizer.json", tokenizer)
        count = max(token_classes(model, text_config(model)["vocab_size"])) + 1
        assert f"has {count} classes" in cli.failure("score", model, "--ids", "5,6"), pair
        counts.add(count)
    assert len(counts) == 3


def test_needs_its_tokenizer_even_for_ids(cli, tmp_path):
    model = OFFICIAL.copy(tmp_path)
    (model / "tokenizer.json").unlink()
    assert "tokenizer.json" in cli.failure("score", model, "--ids", "5,6")


@pytest.mark.parametrize("command", ["run", "score"])
def test_image_token_is_refused(cli, command):
    image = json.loads((OFFICIAL.path / "config.json").read_text())["image_token_id"]
    assert "image" in cli.failure(command, OFFICIAL.path, "--ids", id_list([5, image, 6]))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("fp8_deepseek_v41", "layers.4.attn.kv_norm.weight"),
        ("fp8_deepseek_v41", "layers.3.attn.compressor.norm.weight"),
        ("mlx_deepseek_v41", "layers.0.ffn_norm.weight"),
        ("qwen3_moe", "model.layers.1.input_layernorm.weight"),
    ],
)
def test_hidden_state_that_is_not_finite_names_its_layer(cli, tmp_path, name, tensor, value):
    def spoil(tensors):
        shape = tensors[tensor].shape
        return tensors | {tensor: Tensor("F32", shape, np.full(shape, value, "<f4").tobytes())}

    line = cli.failure("score", Tiny(name).rewrite(tmp_path, spoil), "--ids", "5,6,7")
    assert f"not finite in layer {re.search(r'[0-9]+', tensor)[0]};" in line


@pytest.mark.parametrize(
    "lost",
    ["layers.2.attn.wq_b.scale", "layers.1.ffn.experts.3.w2.scale", "layers.5.ffn.gate.bias"],
)
def test_missing_tensor_is_named(cli, tmp_path, lost):
    model = OFFICIAL.rewrite(
        tmp_path, lambda tensors: {k: v for k, v in tensors.items() if k != lost}
    )
    assert lost in cli.failure("score", model, "--ids", "5,6")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("compress_ratios", [0, 2]),
        ("compress_ratios", [0, 2, 1, 1, 1, 1]),
        ("compress_ratios", [0, 2, -2, 1, 1, 1]),
        ("kv_source_layer_ids", [3]),
        ("index_source_layer_ids", [3, 4]),
        ("candidate_source_layer_id", 2),
        ("candidate_source_layer_id", 1),
        ("engram_num_embeddings", [1, 2]),
        ("engram_layer_ids", [1]),
        ("engram_max_ngram_size", 1),
        ("engram_pad_token_id", 277),
        ("gate_temp", 2),
        ("head_dim", 48),
        ("hc_mult", 9),
        ("o_groups", 5),
        ("scoring_func", "sigmoid"),
        ("sliding_window", 0),
    ],
)
def test_unsound_config_is_refused_by_name(cli, tmp_path, key, value):
    model = configure(OFFICIAL.copy(tmp_path), **{key: value})
    assert key in cli.failure("score", model, "--ids", "5,6")


def test_omitted_limits_are_those_of_mlx_lm(cli, tmp_path):
    model = configure(OFFICIAL.copy(tmp_path), swiglu_limit=10)
    stated = cli.hashes(model, OFFICIAL.ids)
    config = json.loads((model / "config.json").read_text())
    for key in ("swiglu_limit", "max_position_embeddings"):
        del config["text_config"][key]
    write_json(model / "config.json", config)
    assert cli.hashes(model, OFFICIAL.ids) == stated
    assert cli.json("plan", model, "--memory", "8G", "--no-forecast")["context"] == 1048576


def test_without_candidate_blocks_all_rows_compete(cli, tmp_path):
    def hashes(**changes):
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        return cli.hashes(configure(OFFICIAL.copy(tmp_path), **changes), OFFICIAL.ids)

    unrestricted = hashes(candidate_source_layer_id=-1)
    assert unrestricted == hashes(candidate_topk_blocks=100) != hashes()
