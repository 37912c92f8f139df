"""`pack` and `pull` on a folder that is there, and from a source that is damaged or changes."""

import json
import os
import resource
import shutil

import pytest
from mock_hub import MockHub
from packing import FIXTURES, MANIFEST, call, contents, flip, refusal, rewritten
from program import ROOT

ID, SOURCE = "org/model", FIXTURES / "qwen3_moe"
GGUF = FIXTURES / "gguf_qwen3_f32/model.gguf"


@pytest.fixture
def hub(tmp_path):
    with MockHub() as hub:
        hub.env = hub.environment(tmp_path / "hf", XDG_CACHE_HOME=str(tmp_path / "cache"))
        yield hub


def times(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


def entry(folder, name):
    return next(
        f for f in json.loads((folder / MANIFEST).read_text())["files"] if f["name"] == name
    )


def small_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (30000, 30000))


@pytest.mark.parametrize("command", ["pack", "pull"])
def test_edits_are_kept_and_only_damage_is_written_again(hub, tmp_path, command):
    hub.add(ID, SOURCE)
    out = tmp_path / "out"
    again = (command, ID if command == "pull" else SOURCE, "-o", out)
    call(*again, env=hub.env)
    (out / "generation_config.json").write_text('{"temperature": 0.3}')
    (out / "special_tokens_map.json").write_text("{}")
    whole, before = contents(out), times(out)
    assert f"kept {out}/generation_config.json" in call(*again, env=hub.env).stderr
    assert times(out) == before
    assert "generation_config.json was edited" in refusal("verify", out)

    layer = entry(out, "layer-002.experts")
    flip(out / layer["name"], layer["header_bytes"] + layer["record_bytes"])
    (out / "tokenizer.json").unlink()
    hub.add(ID, FIXTURES / "olmoe")  # the branch has moved on
    call(*again, env=hub.env)
    assert contents(out) == whole
    assert {name for name in before if times(out)[name] != before[name]} == {
        layer["name"],
        "tokenizer.json",
    }


def test_a_repair_fetches_only_the_damaged_expert(hub, tmp_path):
    hub.add(ID, ROOT / "models/demo")
    out = tmp_path / "out"
    call("pull", ID, "-o", out, env=hub.env)
    layer = entry(out, "layer-001.experts")
    flip(out / layer["name"], layer["header_bytes"])
    hub.requests.clear()
    call("pull", ID, "-o", out, env=hub.env)
    call("verify", out)
    header_read = 128 << 10
    sent = sum(request.sent for request in hub.downloads("model.safetensors"))
    assert header_read < sent <= header_read + layer["record_bytes"]


def test_an_unfinished_folder_keeps_edits_when_it_starts_over(tmp_path):
    source, out = shutil.copytree(SOURCE, tmp_path / "source"), tmp_path / "out"
    refusal("pack", source, "-o", out, preexec_fn=small_files)
    (out / "generation_config.json").write_text('{"top_k": 3}')
    (source / "config.json").write_text((SOURCE / "config.json").read_text() + "\n")
    call("pack", source, "-o", out)
    assert (out / "generation_config.json").read_text() == '{"top_k": 3}'
    assert (out / "config.json").read_bytes() == (source / "config.json").read_bytes()


def test_a_damaged_manifest_is_written_again(tmp_path):
    call("pack", SOURCE, "-o", tmp_path)
    (tmp_path / "mmproj.gguf").write_bytes(b"the user's own")
    whole = contents(tmp_path)
    os.truncate(tmp_path / MANIFEST, 100)
    call("pack", SOURCE, "-o", tmp_path)
    assert contents(tmp_path) == whole


@pytest.mark.parametrize("options", [(), ("--bits", 4), ("--layers", "2-2")])
def test_damage_in_a_packed_source_is_not_passed_on(tmp_path, options):
    old, new = tmp_path / "old", tmp_path / "new"
    call("pack", SOURCE, "-o", old)
    flip(old / "tokenizer_config.json", 5)
    call("pack", old, "-o", new, *options)
    assert "tokenizer_config.json was edited or is damaged" in refusal("verify", new)
    shutil.rmtree(new)
    flip(old / "layer-002.experts", entry(old, "layer-002.experts")["header_bytes"])
    assert "layer 2, expert 0" in refusal("pack", old, "-o", new, *options)
    assert "is unfinished" in refusal("verify", new)


def test_a_source_that_changed_with_its_times_kept_is_packed_afresh(cli, tmp_path):
    source = rewritten("qwen3_moe", tmp_path / "source", dict, 3)
    first, second, _ = sorted(source.glob("*.safetensors"))
    # A blob that does not match its name stops the run after the first shard.
    blob = tmp_path / "blobs" / ("0" * 64)
    blob.parent.mkdir()
    second.rename(blob)
    second.symlink_to(blob)
    assert "SHA-256" in refusal("pack", source, "-o", tmp_path / "out")
    blob.rename(second)
    before = first.stat()
    flip(first, -1)
    os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))
    call("pack", source, "-o", tmp_path / "out")
    call("pack", source, "-o", tmp_path / "fresh")
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


def test_pull_packs_from_the_cache_with_no_request(hub, tmp_path):
    commit = hub.add(ID, SOURCE).commit
    call("pull", ID, "-o", tmp_path / "remote", env=hub.env)
    call("run", ID, "--ids", 5, "--max-tokens", 1, env=hub.env)
    hub.requests.clear()
    call("pull", ID, "-o", tmp_path / "cached", env=hub.env)
    assert not hub.requests
    assert contents(tmp_path / "cached") == contents(tmp_path / "remote")
    assert json.loads((tmp_path / "cached" / MANIFEST).read_text())["source"] == f"{ID}@{commit}"


def with_tower(tensors):
    return tensors | {"model.visual.merger.weight": tensors["model.norm.weight"]}


def test_a_vision_tower_is_not_added_from_a_damaged_cache(hub, tmp_path):
    hub.add(ID, rewritten("qwen3_moe", tmp_path / "source", with_tower, 1))
    out = tmp_path / "out"
    call("run", ID, "--ids", 5, "--max-tokens", 1, env=hub.env)
    call("pull", ID, "-o", out, env=hub.env)
    manifest = json.loads((out / MANIFEST).read_text())
    manifest["files"].remove(entry(out, "vision.safetensors"))
    (out / MANIFEST).write_text(json.dumps(manifest))
    (out / "vision.safetensors").unlink()
    flip(next((tmp_path / "hf").rglob("*.safetensors")), -1)
    assert "SHA-256" in refusal("pull", ID, "-o", out, env=hub.env)
    assert json.loads((out / MANIFEST).read_text()) == manifest


def test_a_folder_without_its_vision_tower_gains_it(tmp_path):
    source, out = rewritten("qwen3_moe", tmp_path / "source", dict), tmp_path / "out"
    call("pack", source, "-o", out)
    before = times(out)
    shutil.rmtree(source)
    rewritten("qwen3_moe", source, with_tower)
    (source / "preprocessor_config.json").write_text("{}")
    call("pack", source, "-o", out)
    call("verify", out)
    changed = {name for name, time in times(out).items() if time != before.get(name)}
    assert changed == {MANIFEST, "vision.safetensors", "preprocessor_config.json"}


def test_a_gguf_model_keeps_its_own_projector(hub, tmp_path):
    repository = tmp_path / "repository"
    repository.mkdir()
    shutil.copy(GGUF, repository / "m-Q4_0.gguf")
    for name in "mmproj-F32.gguf", "mmproj-F16.gguf", "mmproj-Q8_0.gguf":
        (repository / name).write_text(name)
    hub.add(ID, repository)
    call("pull", ID, "-o", tmp_path / "pulled", env=hub.env)
    call("pack", tmp_path / "pulled", "-o", tmp_path / "again")
    assert (tmp_path / "again/mmproj.gguf").read_text() == "mmproj-F16.gguf"
    flip(tmp_path / "pulled/mmproj.gguf", 0)
    assert "mmproj.gguf is damaged" in refusal("verify", tmp_path / "pulled")
    call("pull", ID, "-o", tmp_path / "pulled", env=hub.env)
    call("verify", tmp_path / "pulled")
    shutil.copy(GGUF, repository / "other-Q4_0.gguf")
    call("pack", repository / "m-Q4_0.gguf", "-o", tmp_path / "unsure")
    assert not (tmp_path / "unsure/mmproj.gguf").exists()
