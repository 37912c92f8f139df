"""`pack` and `verify` on local files."""

import fcntl
import hashlib
import json
import os
import resource
import shutil

import gguf
import pytest
import safetensors
import tensor_files
from packing import (
    FIXTURES,
    JOURNAL,
    MANIFEST,
    call,
    contents,
    flip,
    packed_tensors,
    refusal,
    rewritten,
    source_tensors,
)
from tiny_models import ALL

SOURCE = FIXTURES / "qwen3_moe"


def logits_hash(model):
    return json.loads(call("score", model, "--ids", "5,9,200,31,7,88", "--json").stdout)[
        "logits_sha256"
    ]


@pytest.fixture
def packed(tmp_path):
    call("pack", SOURCE, "-o", tmp_path / "packed")
    return tmp_path / "packed"


@pytest.mark.parametrize("name", ALL)
def test_packing_keeps_every_byte_and_every_logit(name, tmp_path):
    source = FIXTURES / name
    call("pack", source, "-o", tmp_path)
    call("verify", tmp_path)
    assert logits_hash(tmp_path) == logits_hash(source)
    expected = {n: t.data for n, t in source_tensors(source).items()}
    for path in source.glob("*.gguf"):
        expected |= {t.name: t.data.tobytes() for t in gguf.GGUFReader(path).tensors}
    assert {n: t.data for n, t in packed_tensors(tmp_path).items()} == expected
    assert safetensors.deserialize((tmp_path / "resident.safetensors").read_bytes())


def test_a_packed_gguf_keeps_its_tokenizer(tmp_path):
    source = FIXTURES / "gguf_qwen3_moe_split" / "model-00002-of-00003.gguf"
    call("pack", source, "-o", tmp_path)
    ids = [call("tokenize", model, "-p", "the rain").stdout for model in (source, tmp_path)]
    assert ids[0] == ids[1] != "[]\n"


@pytest.mark.parametrize("name", ["qwen3_moe", "mlx_qwen3_5_moe_4bit", "gguf_qwen3_moe_split"])
def test_a_packed_folder_packs_to_itself(name, tmp_path):
    call("pack", FIXTURES / name, "-o", tmp_path / "once")
    call("pack", tmp_path / "once", "-o", tmp_path / "twice")
    assert contents(tmp_path / "twice") == contents(tmp_path / "once")


def test_the_order_of_the_source_does_not_matter(packed, tmp_path):
    source = rewritten("qwen3_moe", tmp_path / "source", lambda t: dict(reversed(t.items())), 7)
    shutil.copy(SOURCE / "config.json", source)
    before = contents(source)
    call("pack", source, "-o", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(packed)
    assert contents(source) == before


def test_verify_names_the_damage_and_pack_repairs_it(packed):
    whole = contents(packed)
    files = {file["name"]: file for file in json.loads(whole[MANIFEST])["files"]}
    layer = next(file for file in files.values() if file.get("layer") == 2)
    expert = layer["header_bytes"] + 3 * layer["record_bytes"]
    for name, position, words in [
        (layer["name"], expert + 10, "layer 2, expert 3"),
        (layer["name"], expert - 1, "layer 2, expert 2"),  # padding
        (layer["name"], 200, "damaged header"),
        ("resident.safetensors", files["resident.safetensors"]["header_bytes"], "tensor lm_head"),
    ]:
        flip(packed / name, position)
        line = refusal("verify", packed)
        assert name in line and words in line
        call("pack", SOURCE, "-o", packed)
        assert contents(packed) == whole
    os.truncate(packed / layer["name"], expert)
    assert f"{layer['name']} is cut short" in refusal("run", packed, "--ids", "1")
    (packed / layer["name"]).unlink()
    assert f"{layer['name']} is missing" in refusal("verify", packed)
    call("pack", SOURCE, "-o", packed)
    assert contents(packed) == whole


def test_a_link_that_leads_nowhere_is_not_left_out(tmp_path):
    source = shutil.copytree(SOURCE, tmp_path / "source")
    (source / "tokenizer.json").unlink()
    (source / "tokenizer.json").symlink_to("gone")
    assert "tokenizer.json is a link" in refusal("pack", source, "-o", tmp_path / "out")


def test_a_later_version_is_refused(packed):
    manifest = json.loads((packed / MANIFEST).read_text())
    (packed / MANIFEST).write_text(json.dumps(manifest | {"format_version": 2}))
    assert "version 2" in refusal("run", packed, "--ids", "1")


def test_nothing_but_our_own_work_is_overwritten(packed, tmp_path):
    def retuned(tensors):
        norm = tensors["model.norm.weight"]
        return tensors | {"model.norm.weight": norm._replace(data=bytes(len(norm.data)))}

    source = rewritten("qwen3_moe", tmp_path / "source", retuned)
    shutil.copy(SOURCE / "config.json", source)
    for model, output, words in [
        (source, source, "own folder"),
        (packed, packed, "own folder"),
        (SOURCE, source, "not empty"),
        (source, packed, "another packed model"),
    ]:
        before = contents(output)
        assert words in refusal("pack", model, "-o", output)
        assert contents(output) == before


def test_a_second_process_is_turned_away(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    assert "another moestream process" in refusal("pack", SOURCE, "-o", tmp_path)
    os.close(folder)
    assert not contents(tmp_path)


def test_too_little_space_is_found_before_writing(tmp_path):
    source = rewritten("qwen3_moe", tmp_path / "source", dict, 1)
    size = shutil.disk_usage(tmp_path).free * 2
    with (source / "ngram-table.safetensors").open("wb") as hollow:
        hollow.write(tensor_files.header({"ngram.weight": tensor_files.Tensor("U8", (size,))}))
        hollow.truncate(hollow.tell() + size)
    assert "not enough disk space" in refusal("pack", source, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    shutil.rmtree(source)


def test_an_unfinished_folder_names_the_command_that_completes_it(packed, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))

    output = tmp_path / "it's out"
    assert "cannot write" in refusal("pack", SOURCE, "-o", output, preexec_fn=limit)
    command = f"moestream pack {SOURCE} -o '{tmp_path}/it'\\''s out'"
    assert refusal("run", output, "--ids", "1").endswith(command)
    assert command in refusal("pack", FIXTURES / "olmoe", "-o", output)
    (output / f"{JOURNAL}.123.tmp").write_text("{")
    call("pack", SOURCE, "-o", output)
    assert contents(output) == contents(packed)


def test_verify_checks_a_checkpoint_and_the_hashes_of_a_hub_cache(tmp_path):
    snapshot = rewritten("qwen3_moe", tmp_path / "snapshot", dict, 1)
    call("verify", snapshot)
    weights = snapshot / "model.safetensors"
    blob = tmp_path / "blobs" / hashlib.sha256(weights.read_bytes()).hexdigest()
    blob.parent.mkdir()
    weights.rename(blob)
    weights.symlink_to(f"../blobs/{blob.name}")
    call("verify", snapshot)
    flip(blob, -1)
    assert "model.safetensors is damaged" in refusal("verify", snapshot)
