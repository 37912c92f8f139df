"""Weights that are damaged, overwritten or swapped never give an answer that is not the model's."""

import json
import os
import shutil

import pytest
from packing import MANIFEST
from program import FIXTURES, ROOT, id_list
from serving import COMPLETIONS, serving

DEMO = ROOT / "models/demo"
IDS = id_list(range(3, 60))
ASK = {"prompt": "The os module", "max_tokens": 8, "temperature": 0}


def tensor_spans(path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    entries = json.loads(content[8:start])
    entries.pop("__metadata__", None)
    return {name: [start + at for at in entry["data_offsets"]] for name, entry in entries.items()}


def retuned(path, word):
    """The file's bytes, with the values of each tensor whose name holds `word` rotated."""
    content = bytearray(path.read_bytes())
    for name, (start, end) in tensor_spans(path).items():
        if word in name:
            content[start:end] = content[start + 64 : end] + content[start : start + 64]
    return content


def flip(path, *positions):
    content = bytearray(path.read_bytes())
    for position in positions:
        content[position] ^= 1
    path.write_bytes(content)


@pytest.fixture
def weights(tmp_path):
    return shutil.copytree(DEMO, tmp_path / "model") / "model.safetensors"


def streaming(cli, weights):
    return serving(cli, weights.parent, "--expert-cache", 8, "--prompt-cache", "off")


@pytest.mark.parametrize("keeps_time", [False, True])
def test_weights_overwritten_under_a_server_give_an_error(cli, weights, keeps_time):
    before = weights.stat()
    with streaming(cli, weights) as server:
        server.text(COMPLETIONS, ASK)
        weights.write_bytes(retuned(weights, "switch_mlp.down_proj"))
        if keeps_time:
            os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
        for _ in range(2):
            assert "was changed while in use" in server.refusal(500, COMPLETIONS, ASK)


def test_a_chmod_a_rename_and_a_replacement_are_harmless(cli, weights):
    moved = weights.with_name("moved")
    with streaming(cli, weights) as server:
        reply = server.text(COMPLETIONS, ASK)
        for change in (
            lambda: weights.chmod(0o600),
            lambda: weights.rename(moved),
            lambda: weights.write_bytes(retuned(moved, "down_proj")),
            moved.unlink,
        ):
            change()
            assert server.text(COMPLETIONS, ASK) == reply


def test_state_is_cached_under_the_weights_that_made_it(cli, weights, tmp_path):
    cache = ("--cache-dir", tmp_path / "cache")
    with serving(cli, weights.parent, *cache) as server:
        weights.with_name("new").write_bytes(retuned(weights, "o_proj"))
        weights.with_name("new").rename(weights)
        server.text(COMPLETIONS, ASK | {"prompt": list(range(3, 60))})
    assert list((tmp_path / "cache").iterdir())
    assert cli.generate(weights.parent, range(3, 60), 1, *cache)["stats"]["cached_tokens"] == 0


@pytest.fixture(params=["new", "0.1.0"])
def packed(request, cli, tmp_path):
    if request.param == "new":
        cli.output("pack", FIXTURES / "mlx_qwen3_5_moe_4bit", "-o", tmp_path / "packed")
        return tmp_path / "packed"
    return shutil.copytree(ROOT / "tests/release/0.1.0/packed", tmp_path / "packed")


def test_a_run_names_the_damage_in_a_packed_folder(cli, packed):
    def refusal(path, *positions):
        flip(path, *positions)
        line = cli.failure("score", packed, "--ids", IDS)
        flip(path, *positions)
        assert path.name in line
        return line

    resident, experts = packed / "resident.safetensors", packed / "layer-000.experts"
    spans = tensor_spans(resident)
    for word in ("embed_tokens.weight", "model.norm.weight", "o_proj.weight"):
        name = next(name for name in spans if name.endswith(word))
        assert f"tensor {name}" in refusal(resident, spans[name][1] - 1)
    assert "damaged header" in refusal(resident, 40)
    files = json.loads((packed / MANIFEST).read_text())["files"]
    layer = next(file for file in files if file["name"] == experts.name)
    records = range(layer["header_bytes"], layer["bytes"], layer["record_bytes"])
    assert "layer 0, expert" in refusal(experts, *records)
    cli.output("score", packed, "--ids", IDS)


@pytest.mark.parametrize(
    "options",
    [(), ("--chunk", 1), ("--chunk", 8, "--expert-cache", 12), ("--preload",)],
    ids=["step", "decode", "layer-major", "preload"],
)
@pytest.mark.parametrize("byte", [0, 0xFF], ids=["finite", "nan"])
def test_an_expert_that_ran_before_its_check_leaves_nothing(cli, tmp_path, options, byte):
    """The last layer's, after which nothing waits for the disk."""
    cli.output("pack", FIXTURES / "qwen3_moe", "-o", packed := tmp_path / "packed")
    files = json.loads((packed / MANIFEST).read_text())["files"]
    layer = next(file for file in files if file["name"] == "layer-002.experts")
    with open(packed / layer["name"], "r+b") as file:
        file.seek(layer["header_bytes"])
        file.write(bytes([byte]) * layer["record_bytes"])
    cache = ("--cache-dir", tmp_path / "cache")
    line = cli.failure("score", packed, "--ids", IDS, *cache, *options)
    assert "is damaged: layer 2, expert 0" in line
    assert not list((tmp_path / "cache").glob("*"))


def test_a_server_blames_damage_on_itself_and_tells_its_operator(cli, tmp_path):
    cli.output("pack", FIXTURES / "qwen3_moe", "-o", tmp_path / "packed")
    experts = tmp_path / "packed/layer-002.experts"
    files = json.loads((tmp_path / "packed" / MANIFEST).read_text())["files"]
    layer = next(file for file in files if file["name"] == experts.name)
    flip(experts, *range(layer["header_bytes"], layer["bytes"], layer["record_bytes"]))
    with streaming(cli, experts) as server:
        assert "is damaged" in server.refusal(500, COMPLETIONS, ASK)
        server.process.terminate()
        assert f"{experts} is damaged" in server.process.communicate()[1].decode()


def test_a_damaged_draft_head_stops_only_a_run_that_loads_it(cli, tmp_path):
    cli.output("pack", DEMO, "-o", tmp_path / "packed")
    extra = tmp_path / "packed/extra.safetensors"
    flip(extra, next(end for name, (_, end) in tensor_spans(extra).items() if "switch" in name) - 1)
    run = ("run", tmp_path / "packed", "--ids", "3,4", "--max-tokens", 2, "--draft")
    assert "extra.safetensors is damaged" in cli.failure(*run, "mtp")
    cli.output(*run, "off")
