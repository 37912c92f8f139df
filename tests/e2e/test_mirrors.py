"""--mirror reads from copies of the model too, and outlives any but the last of them."""

import os
import shutil
import time

import pytest
import wide_model
from program import DEVICE, id_list
from serving import COMPLETIONS, serving
from tiny_models import Tiny, each

IDS = wide_model.ids(24)
BODY = {"prompt": IDS, "max_tokens": 4, "temperature": 0, "logprobs": 1}
WEIGHTS = "model.safetensors"


def few_cached(count):
    return ("--expert-cache", count, *(() if DEVICE == "cpu" else ("--vram-experts", count)))


@pytest.fixture
def copies(tmp_path):
    wide_model.write(tmp_path / "model", layers=2, intermediate=512)
    shutil.copy(Tiny("qwen3").path / "tokenizer.json", tmp_path / "model")
    return tmp_path / "model", shutil.copytree(tmp_path / "model", tmp_path / "mirror")


@each("qwen3_moe", "gguf_qwen3_5_moe_q4_0")
def test_the_bits_are_the_same(cli, tiny, tmp_path):
    mirrors = [f"--mirror={tiny.copy(tmp_path / name)}" for name in "ab"]
    expected = cli.hashes(tiny.path, tiny.ids)
    assert cli.hashes(tiny.path, tiny.ids, "--expert-cache", tiny.picks, *mirrors) == expected


def cut_short(path):
    os.truncate(path, 1 << 16)


def overwrite(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


@pytest.mark.parametrize("method", ["auto", "pread"])
@pytest.mark.parametrize(("lost", "damage"), [(0, cut_short), (1, cut_short), (1, overwrite)])
def test_the_other_copy_carries_on(cli, copies, method, lost, damage):
    options = ("--mirror", copies[1], *few_cached(8), "--prompt-cache", "off", "--io", method)
    with serving(cli, copies[0], *options) as server:
        expected = server.json(COMPLETIONS, BODY)["choices"]
        damage(copies[lost] / WEIGHTS)
        time.sleep(1.1)  # after a second's rest, even the slower drive is read
        for _ in range(3):
            assert server.json(COMPLETIONS, BODY)["choices"] == expected
        damage(copies[1 - lost] / WEIGHTS)
        assert "while in use" in server.refusal(500, COMPLETIONS, BODY)
        server.process.terminate()
        log = server.process.communicate()[1].decode()
    notices = [line for line in log.splitlines() if "going on without" in line]
    assert len(notices) == 1
    assert str(copies[lost]) in notices[0]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "said"),
    [(flip_a_bit, "contents differ"), (cut_short, "sizes differ"), (os.unlink, "lacks")],
)
def test_what_is_no_copy_is_refused(cli, copies, damage, said):
    damage(copies[1] / WEIGHTS)
    line = cli.failure("score", copies[0], "--ids", id_list(IDS), "--mirror", copies[1])
    assert said in line
    assert str(copies[1] / WEIGHTS) in line


def test_a_plan_measures_the_mirror(cli, copies):
    plan = ("plan", copies[0], *few_cached(2), "--threads", 1, "--mirror", copies[1])
    assert cli.output(*plan)
    (copies[1] / WEIGHTS).unlink()
    assert str(copies[1] / WEIGHTS) in cli.failure(*plan)
