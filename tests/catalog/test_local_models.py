"""Models that are already on the machine: `list`, their names, and `rm`."""

import shutil
import subprocess
import sys

import pytest
from mock_hub import MockHub
from program import FIXTURES, ROOT
from stores import add_to_ollama

GGUF, FOLDER = FIXTURES / "gguf_qwen3_f32/model.gguf", FIXTURES / "llama"
LIBRARY = "registry.ollama.ai/library"


@pytest.fixture
def store(cli):
    cli.env["OLLAMA_MODELS"] = str(cli.home / "ollama")
    return cli.home / "ollama"


@pytest.fixture
def hub(cli, store):
    with MockHub() as hub:
        del cli.env["HF_HUB_OFFLINE"]
        cli.env = hub.environment(cli.home / "hf") | cli.env
        cli.env = {name: value for name, value in cli.env.items() if "proxy" not in name.lower()}
        yield hub


def listed(cli):
    return {(model["store"], model["id"]): model for model in cli.json("list")["models"]}


def logits(cli, model):
    return cli.hashes(model, [5, 6, 7])[0]


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file() and ".locks" not in path.parts}


def quantizations(folder, *names, padding=0):
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).write_bytes(GGUF.read_bytes() + name.encode() + bytes(padding))
    return folder


def test_ollama_models_are_listed_and_run_where_they_lie(cli, store):
    blob = add_to_ollama(store, f"{LIBRARY}/tiny/latest", GGUF, license="text", params={})
    for path in f"{LIBRARY}/tiny/8b-Q4", "registry.ollama.ai/me/mine/v1", "hf.co/org/t-GGUF/Q8_0":
        add_to_ollama(store, path, GGUF)
    add_to_ollama(store, f"{LIBRARY}/tuned/latest", GGUF, adapter=b"GGUF")
    add_to_ollama(store, f"{LIBRARY}/far/cloud", None, params={})
    before, models = files(cli.home), listed(cli)
    assert {name: model["runs"] for (_, name), model in models.items()} == {
        "tiny:latest": True,
        "tiny:8b-Q4": True,
        "me/mine:v1": True,
        "hf.co/org/t-GGUF:Q8_0": True,
        "tuned:latest": False,
        "far:cloud": False,
    }
    tiny = models["ollama", "tiny:latest"]
    assert (tiny["path"], tiny["bytes"]) == (str(blob), GGUF.stat().st_size + len("{}"))
    assert "LoRA adapter" in models["ollama", "tuned:latest"]["problem"]
    names = [
        "tiny",
        "TINY:8b-q4",
        "https://ollama.com/library/tiny",
        "me/mine:v1",
        "org/t-GGUF:Q8_0",
    ]
    assert {logits(cli, name) for name in names} == {logits(cli, GGUF)}
    assert "moestream list" in cli.failure("run", "tiny:70b", "--ids", 5)
    assert "ollama rm" in cli.failure("rm", "tiny")
    assert files(cli.home) == before


def test_the_usual_store_needs_no_variable(cli):
    cli.env.pop("OLLAMA_MODELS", None)
    add_to_ollama(cli.home / ".ollama/models", f"{LIBRARY}/usual/latest", GGUF)
    assert "usual:latest" in cli.output("list").decode()


def test_lm_studio_models_run_by_any_of_their_names(cli, store):
    models = cli.home / ".lmstudio/models"
    quantizations(models / "pub/Tiny-GGUF", "Tiny-Q4_K_M.gguf", "Tiny-Q8_0.gguf", "mmproj-F16.gguf")
    shutil.copytree(FOLDER, models / "pub/Other-4bit")
    quantizations(models / "pub/Cut-GGUF", "Cut-Q8_0-00001-of-00002.gguf")
    assert {name: model["finished"] for (_, name), model in listed(cli).items()} == {
        "pub/Tiny-GGUF:Q4_K_M": True,
        "pub/Tiny-GGUF:Q8_0": True,
        "pub/Other-4bit": True,
        "pub/Cut-GGUF:Q8_0": False,
    }
    names = ["pub/Tiny-GGUF:Q8_0", "hf.co/pub/Tiny-GGUF", "tiny", "tiny@q8_0", "Tiny-Q8_0"]
    assert {logits(cli, name) for name in names} == {logits(cli, GGUF)}
    assert logits(cli, "other-4bit") == logits(cli, FOLDER)
    assert "Q4_K_M, Q8_0" in cli.failure("run", "tiny:Q2_K", "--ids", 5)
    assert "remove it in LM Studio" in cli.failure("rm", "pub/Tiny-GGUF:Q8_0")
    moved = models.rename(cli.home / "moved")
    (cli.home / ".lmstudio/settings.json").write_text(f'{{"downloadsFolder": "{moved}"}}')
    assert len(listed(cli)) == 4


def test_rm_takes_only_what_moestream_downloaded(cli, hub, tmp_path):
    names = "m-Q4_0.gguf", "m-Q6_K.gguf", "m-Q8_0.gguf"
    hub.add("org/q", quantizations(tmp_path / "q", *names))
    hub.add("org/whole", FOLDER)
    theirs = f"from huggingface_hub import *; hf_hub_download('org/q', '{names[2]}')"
    subprocess.run([sys.executable, "-c", theirs], env=cli.env, check=True, timeout=60)
    before = files(cli.home / "hf")
    for name in "org/q:Q4_0", f"{hub.url}/org/whole/tree/main":
        logits(cli, name)
    models = listed(cli)
    assert {name for _, name in models} == {"org/q:Q4_0", "org/q:Q8_0", "org/whole"}
    assert all(model["runs"] and store == "huggingface" for (store, _), model in models.items())
    assert "hf cache rm" in cli.failure("rm", "org/q:Q8_0")
    for name in "org/q:Q4_0", "org/whole":
        cli.output("rm", name)
    assert {path for path in files(cli.home / "hf") if "trees" not in path.parts} == {
        path for path in before if "trees" not in path.parts
    }
    assert list(listed(cli)) == [("huggingface", "org/q:Q8_0")]


def test_an_unfinished_download_is_listed_and_removed(cli, hub, tmp_path):
    commit = hub.add("org/q", quantizations(tmp_path / "q", "m-Q4_0.gguf", padding=1 << 19)).commit
    hub.give_out_after = 1 << 19
    cli.failure("run", "org/q", "--ids", 5)
    (model,) = listed(cli).values()
    assert (model["id"], model["finished"]) == (f"org/q:Q4_0@{commit}", False)
    cli.output("rm", "org/q")
    assert not files(cli.home / "hf")


def test_an_unfinished_pull_does_not_hide_a_whole_copy(cli, hub):
    demo = ROOT / "models/demo"
    hub.add("org/whole", demo)
    hub.give_out_after = 1 << 20
    cli.failure("pull", "org/whole")
    assert "is unfinished" in cli.failure("run", "org/whole", "--ids", 5)
    shutil.copytree(demo, cli.home / ".lmstudio/models/org/whole")
    assert logits(cli, "org/whole") == logits(cli, demo)
