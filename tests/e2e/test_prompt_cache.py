"""The prompt cache: exact, bounded, private, and harmless when damaged."""

import fcntl
import json
import os
import random
import resource
import shutil
import time

import numpy as np
import pytest
from program import id_list, not_sanitized
from tiny_models import ALL, Tiny, each

HASHES = ("logits_sha256", "hidden_sha256", "state_sha256")
COMMON = ("--ctx", 8192, "--threads", 1)
GROWING, RECURRENT = "deepseek_v3", "qwen3_5_moe"
both_kinds = each(GROWING, RECURRENT)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def one_of_each_family():
    families = {}
    for tiny in map(Tiny, ALL):
        config = tiny.path / "config.json"
        if config.exists():
            families[json.loads(config.read_text())["model_type"]] = tiny.name
    return sorted(families.values())


def text_of(tiny, length, seed=0):
    return random.Random(seed).choices(tiny.ids, k=length)


def score(cli, model, ids, *options):
    result = cli.json("score", model, "--ids", id_list(ids), *COMMON, *options)
    return [result[name] for name in HASHES], result["stats"]


def run(cli, model, ids, *options, tokens=6):
    sampling = ("--max-tokens", tokens, "--temperature", 1, "--seed", 5, "--ignore-eos")
    reply = cli.json("run", model, "--ids", id_list(ids), *COMMON, *sampling, *options)
    return reply["ids"], reply["stats"]


def entries(folder):
    return {path.name: path.stat() for path in folder.iterdir()}


def size_of(folder):
    return sum(status.st_size for status in entries(folder).values())


def assert_restores_the_same_bits(cli, tiny, folder, part, whole, chunks):
    ids, (long, short) = text_of(tiny, whole), chunks
    cold, _ = score(cli, tiny.path, ids, "--chunk", long)
    # A shorter text first, so that the second run both restores and goes on.
    for length, chunk, cached in ((part, long, 0), (whole, short, part), (whole, long, whole)):
        hashes, stats = score(cli, tiny.path, ids[:length], "--chunk", chunk, "--cache-dir", folder)
        assert stats["cached_tokens"] == cached
        assert hashes == cold or length < whole


@each(*one_of_each_family())
def test_cold_and_restored_give_the_same_bits(cli, tiny, folder):
    assert_restores_the_same_bits(cli, tiny, folder, 200, 300, chunks=(256, 128))


@not_sanitized
@each(GROWING, RECURRENT, "qwen4_exp", "mlx_deepseek_v41")
def test_a_long_text_restores_with_each_kind_of_state(cli, tiny, folder):
    assert_restores_the_same_bits(cli, tiny, folder, 3000, 4200, chunks=(4096, 2048))


def test_hidden_states_are_the_heads_input(cli, tmp_path):
    gguf = pytest.importorskip("gguf")
    tiny = Tiny("gguf_qwen3_f32")
    files = ("--logits", tmp_path / "logits.npy", "--hidden", tmp_path / "hidden.npy")
    cli.json("score", tiny.path, "--ids", id_list(tiny.ids), "--precision", "f32", *files)
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(tiny.path).tensors}
    head = tensors.get("output.weight", tensors["token_embd.weight"])
    logits = np.load(tmp_path / "hidden.npy") @ head.astype(np.float32).T
    assert np.abs(logits - np.load(tiny.path.parent / "expected.npy")).max() < 1e-3


@both_kinds
def test_the_longest_prefix_is_reused(cli, tiny, folder):
    shared, cache = text_of(tiny, 1300), ("--cache-dir", folder)
    first, second, third = ([*shared, token, *text_of(tiny, 99, token)] for token in (7, 8, 9))
    reply, _ = run(cli, tiny.path, first, *cache)
    # Recurrent state resumes at a checkpoint, and gets one where two prompts have parted.
    expected = [
        (first, len(first) - 1),
        (first + reply + [5, 6], len(first) + len(reply) - 1),
        (first + [3, 4], len(first)),
        (second, 1024 if tiny.name == RECURRENT else 1300),
        (third, 1300),
    ]
    for ids, cached in expected:
        warm, stats = run(cli, tiny.path, ids, *cache)
        assert stats["cached_tokens"] == cached
        assert warm == run(cli, tiny.path, ids)[0]


def test_a_second_turn_writes_only_its_share(cli, tmp_path):
    tiny, folder = Tiny(GROWING), tmp_path / "cache"
    ids = text_of(tiny, 1400)
    run(cli, tiny.path, ids[:1300], "--cache-dir", folder, tokens=1)
    before = entries(folder)
    run(cli, tiny.path, ids, "--cache-dir", folder, tokens=1)
    after = entries(folder)
    assert (len(before), len(after)) == (21, 22)
    assert (
        sum(name in before and before[name].st_ino == now.st_ino for name, now in after.items())
        == 20
    )
    assert {status.st_mode & 0o077 for status in (folder.stat(), *after.values())} == {0}


@both_kinds
def test_the_folder_stays_within_its_size_and_keeps_the_start(cli, tiny, tmp_path):
    ids, full, small = text_of(tiny, 2500), tmp_path / "full", tmp_path / "small"
    run(cli, tiny.path, ids, "--cache-dir", full)
    small.mkdir()
    (small / "notes.txt").write_text("not the cache's")
    cache = ("--cache-dir", small, "--cache-size", size_of(full) // 2)
    run(cli, tiny.path, text_of(tiny, 2500, seed=1), *cache)
    for _ in range(2):
        reply, stats = run(cli, tiny.path, ids, *cache)
        assert size_of(small) - 15 <= size_of(full) // 2
    assert stats["cached_tokens"] >= 1024 or tiny.name == RECURRENT
    assert reply == run(cli, tiny.path, ids)[0]
    assert (small / "notes.txt").read_text() == "not the cache's"


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "body": lambda path, other: flip(path, 4096 + 100),
    "tokens": lambda path, other: flip(path, 64),
    "version": lambda path, other: flip(path, 8),
    "cut": lambda path, other: path.write_bytes(path.read_bytes()[:5000]),
    "empty": lambda path, other: path.write_bytes(b""),
    "foreign": lambda path, other: shutil.copyfile(other, path),
}


@both_kinds
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_a_miss_with_a_reason(cli, tiny, damage, folder):
    ids, cache = text_of(tiny, 150), ("--cache-dir", folder)
    cold, _ = score(cli, tiny.path, ids, *cache)
    paths = sorted(folder.iterdir())
    for kind in sorted({path.name.split("-")[1] for path in paths}):
        victim = next(path for path in paths if path.name.split("-")[1] == kind)
        DAMAGE[damage](victim, next(path for path in paths if path != victim))
        hashes, stats = score(cli, tiny.path, ids, *cache)
        assert hashes == cold
        assert stats["cached_tokens"] < len(ids) and victim.name in stats["cache_note"]
        assert score(cli, tiny.path, ids, *cache)[1]["cached_tokens"] == len(ids)


def test_other_weights_or_precision_never_hit(cli, tmp_path):
    model = shutil.copytree(Tiny("qwen3").path, tmp_path / "model")
    ids, cache = text_of(Tiny("qwen3"), 100), ("--cache-dir", tmp_path / "cache")
    score(cli, model, ids, *cache)
    assert score(cli, model, ids, *cache, "--precision", "f32")[1]["cached_tokens"] == 0
    assert score(cli, model, ids, *cache, "--kv-bits", 8)[1]["cached_tokens"] == 0
    assert score(cli, model, ids, *cache, "--threads", 3)[1]["cached_tokens"] == 100
    flip(model / "model.safetensors", -100)
    assert score(cli, model, ids, *cache)[1]["cached_tokens"] == 0


def test_a_full_disk_does_not_fail_the_request(cli, tmp_path):
    tiny, folder = Tiny(RECURRENT), tmp_path / "cache"
    text = "A full disk is no reason to fail. " * 8
    reply = ("run", tiny.path, "--json", "--max-tokens", 6, "--temperature", 0)
    # The program waits for its standard input, so the limit is in place before it writes.
    with cli.start(*reply, "--cache-dir", folder) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        result = json.loads(process.communicate(text.encode())[0])
    assert result["ids"] == json.loads(cli.output(*reply, "-p", text))["ids"]
    assert "cannot write" in result["stats"]["cache_note"]
    assert not entries(folder)


@not_sanitized
def test_a_stopped_writer_does_not_hang_the_request(cli, folder):
    tiny = Tiny(RECURRENT)
    ids = text_of(tiny, 200)
    folder.mkdir()
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    reply, stats = run(cli, tiny.path, ids, "--cache-dir", folder)
    os.close(lock)
    assert reply == run(cli, tiny.path, ids)[0]
    assert "locked" in stats["cache_note"]
    assert not entries(folder)


@not_sanitized
def test_kills_and_a_second_process_never_give_a_wrong_restore(cli, tmp_path):
    tiny, chance, folder = Tiny(RECURRENT), random.Random(1), tmp_path / "cache"
    folder.mkdir()
    for kill in range(50):
        ids = text_of(tiny, 400, seed=kill)
        command = ("score", tiny.path, "--ids", id_list(ids), *COMMON, "--cache-dir", folder)
        wanted = len(os.listdir(folder)) + chance.randint(1, 14)
        with cli.start(*command) as first, cli.start(*command):
            while len(os.listdir(folder)) < wanted and first.poll() is None:
                time.sleep(0.0002)
        hashes, stats = score(cli, tiny.path, ids, "--cache-dir", folder)
        assert hashes == score(cli, tiny.path, ids)[0]
        assert "cache_note" not in stats
