"""What is particular to qwen4_exp: its n-gram table, its indexer and its norms."""

import json
import os
import re
import struct

import numpy as np
import pytest
import tensor_files
from mock_hub import MockHub
from packing import call, source_tensors
from program import id_list, not_sanitized
from tensor_files import Tensor
from tiny_models import Tiny, each, edit_json

ORIGINAL, MTPLX = Tiny("qwen4_exp"), Tiny("mlx_qwen4_exp_shifted")
HASHING = "language_model.model.layers.0.ple.ple_embedding."
each_layout = each("qwen4_exp", "fp8_qwen4_exp", MTPLX.name, "mlx_qwen4_exp_unshifted")


def errors(cli, model, tiny):
    """The largest distance from transformers at each position."""
    return abs(cli.logits(model, tiny.ids, "--precision", "f32") - tiny.logits).max(axis=1)


def set_config(model, **changes):
    path = model / "config.json"
    edit_json(path, text_config=json.loads(path.read_text())["text_config"] | changes)
    return model


def integers(*values):
    return Tensor("I64", (len(values),), struct.pack(f"<{len(values)}q", *values))


@each_layout
def test_fixture_has_ends_of_text_to_stop_n_grams(tiny):
    assert 0 in tiny.ids


def test_groups_are_dropped_only_past_the_budget(cli, tmp_path):
    distance = errors(cli, set_config(ORIGINAL.copy(tmp_path), indexer_budget=2048), ORIGINAL)
    assert distance[:15].max() < 1e-3
    assert distance[15:].max() > 0.1


@not_sanitized
@pytest.mark.parametrize("precision", ["fast", "f32"])
def test_long_prompt_in_any_chunks(cli, tmp_path, precision):
    model = set_config(ORIGINAL.copy(tmp_path), indexer_budget=200)
    score = (model, np.random.default_rng(0).integers(0, 277, 700), "--precision", precision)
    expected = cli.hashes(*score)
    for chunk, threads in ((1, 2), (7, 3), (203, 1)):
        assert cli.hashes(*score, "--chunk", chunk, "--threads", threads) == expected


@each(MTPLX.name, "mlx_qwen4_exp_unshifted")
@pytest.mark.parametrize("shifted", [False, True])
def test_config_overrides_the_guess_about_norms(cli, tmp_path, tiny, shifted):
    model = tiny.copy(tmp_path)
    edit_json(model / "config.json", norms_shifted=shifted)
    assert (errors(cli, model, tiny).max() < 1e-3) == (shifted == (tiny.name == MTPLX.name))


@each_layout
def test_packing_keeps_the_table(cli, tmp_path, tiny):
    cli.output("pack", tiny.path, "-o", tmp_path / "packed")
    assert cli.hashes(tmp_path / "packed", tiny.ids) == cli.hashes(tiny.path, tiny.ids)


@each("qwen4_exp", MTPLX.name)
def test_pulling_keeps_the_table(cli, tmp_path, tiny):
    with MockHub() as hub:
        hub.add("org/model", tiny.folder)
        env = hub.environment(tmp_path / "hf", XDG_CACHE_HOME=str(tmp_path / "cache"))
        call("pull", "org/model", "-o", tmp_path / "pulled", env=env)
    assert cli.hashes(tmp_path / "pulled", tiny.ids) == cli.hashes(tiny.path, tiny.ids)


def test_packing_quantizes_a_float_table(cli, tmp_path):
    def padded(name, tensor):
        """Rows of 9 become one group of 32, and the projections' columns follow."""
        if not re.search(r"shard_|ple\.(key|value)_proj", name):
            return tensor
        rows = np.pad(np.frombuffer(tensor.data, "<u2").reshape(-1, 9), ((0, 0), (0, 23)))
        return Tensor("BF16", rows.reshape(tensor.shape[0], -1).shape, rows.tobytes())

    model = ORIGINAL.rewrite(tmp_path, lambda all: {n: padded(n, t) for n, t in all.items()})
    set_config(model, ple_embed_dim=6 * 32)
    cli.output("pack", model, "-o", tmp_path / "packed", "--bits", 8)
    table = [t for name, t in source_tensors(tmp_path / "packed").items() if "shard_" in name]
    assert [t.dtype for t in table].count("U32") == 24
    assert np.median(errors(cli, tmp_path / "packed", ORIGINAL)) < 0.1


def with_a_huge_table(tmp_path, skipped):
    """The same rows, behind so many others of 20 bytes in a sparse file."""
    tensors = source_tensors(MTPLX.folder)
    table = {name: tensors.pop(name) for name in list(tensors) if name.startswith("ngram.")}
    name = HASHING + "ngram_heads_offsets"
    tensors[name] = integers(*np.frombuffer(tensors[name].data, "<i8") + skipped)
    model = MTPLX.rewrite(tmp_path, lambda _: tensors)
    grown = {n: Tensor(t.dtype, (t.shape[0] + skipped, t.shape[1])) for n, t in table.items()}
    with open(model / "ngram-table.safetensors", "wb") as file:
        file.write(tensor_files.header(grown))
        for name, tensor in table.items():
            file.seek(grown[name].size - tensor.size, os.SEEK_CUR)
            file.write(tensor.data)
    return model


def test_rows_at_the_end_of_a_huge_table(cli, tmp_path):
    model = with_a_huge_table(tmp_path, 2**29)
    assert cli.hashes(model, MTPLX.ids) == cli.hashes(MTPLX.path, MTPLX.ids)


@not_sanitized
def test_a_huge_packed_table_is_checked_once_for_each_version(cli, tmp_path):
    cli.output("pack", with_a_huge_table(tmp_path, 2**26), "-o", packed := tmp_path / "packed")
    passes, table = cli.home / ".cache/moestream/verified", packed / "extra.safetensors"
    written = []
    for _ in range(2):
        assert cli.hashes(packed, MTPLX.ids) == cli.hashes(MTPLX.path, MTPLX.ids)
        written += [path.stat().st_ino for path in passes.iterdir()]
    assert len(written) == 2 and written[0] == written[1]

    before = table.stat()
    with open(table, "r+b") as file:
        file.seek(before.st_size // 2)
        file.write(b"\1")
    os.utime(table, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "damaged: tensor ngram." in cli.failure("score", packed, "--ids", "5,6")
    assert len(list(passes.iterdir())) == 1
    table.unlink()


def test_cached_rows_are_not_read_again(cli):
    def bytes_read(count):
        score = ("score", MTPLX.path, "--ids", id_list([7] * count), "--chunk", 1, "--preload")
        return cli.json(*score)["stats"]["bytes_read"]

    # All that a repeated token costs is its embedding: three planes of one or two blocks.
    assert bytes_read(104) - bytes_read(4) <= 100 * 3 * 2 * 4096


@pytest.mark.parametrize(
    ("name", "tensor", "said"),
    [
        ("ngram_heads_offsets", integers(0, 10**6), "1000000"),
        ("ngram_heads_offsets", integers(-1, 0), "-1"),
        ("ngram_heads_vocab_sizes", integers(61, 0), "head 1"),
        ("ngram_heads_vocab_sizes", integers(61, 2**63 - 1), "head 1"),
        ("layer_multipliers", integers(3, 5), "layer_multipliers"),
        ("layer_multipliers", Tensor("F32", (6,), bytes(24)), "layer_multipliers"),
    ],
)
def test_unsound_hashing(cli, tmp_path, name, tensor, said):
    model = MTPLX.rewrite(tmp_path, lambda tensors: tensors | {HASHING + name: tensor})
    assert said in cli.failure("score", model, "--ids", "5,6")


def test_empty_last_shard(cli, tmp_path):
    name = "model.language_model.layers.0.ple.ple_embedding.ngram_embedding.shard_12.weight"
    model = ORIGINAL.rewrite(tmp_path, lambda tensors: tensors | {name: Tensor("BF16", (0, 9))})
    assert errors(cli, model, ORIGINAL).max() < 1e-3


@pytest.mark.parametrize("shard", [0, 5, 11])
def test_missing_shard_of_the_table(cli, tmp_path, shard):
    def drop(tensors):
        return {name: t for name, t in tensors.items() if f".shard_{shard}." not in name}

    assert "ngram_embedding" in cli.failure(
        "score", ORIGINAL.rewrite(tmp_path, drop), "--ids", "5,6"
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ple_layer_ids", [0]),
        ("ple_layer_ids", [5]),
        ("ple_layer_ids", 2),
        ("ngram_size", 1),
        ("eos_token_id", None),
        ("hc_count", 0),
        ("indexer_budget", 10),
        ("indexer_kv_heads", 2),
        ("indexer_head_dim", 4),
        ("output_gate_type", "tanh"),
        ("norms_shifted", "yes"),
    ],
)
def test_unsound_config(cli, tmp_path, key, value):
    model = set_config(ORIGINAL.copy(tmp_path), **{key: value})
    assert key in cli.failure("score", model, "--ids", "5,6")
