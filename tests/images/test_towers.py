"""Replies about images are transformers', from every container and in every arrangement."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensor_files
from gguf_edit import with_metadata
from mock_hub import MockHub
from pictures import CONVERSATIONS, message, picture, png
from program import id_list
from ranks import Ranks, needs_mpi
from seeing_models import (
    AS_CONFIGURED,
    EXPECTED,
    F32,
    MODELS,
    QWEN3_5,
    QWEN4,
    ask,
    assert_as_transformers,
)
from serving import serving
from stores import add_to_ollama

GGUF, MMPROJ = MODELS / "gguf/tiny.gguf", MODELS / "gguf/mmproj-BF16.gguf"
both_families = pytest.mark.parametrize("model", [QWEN3_5, QWEN4], ids=lambda path: path.name)


def image_options(folder, parts):
    options = []
    for number, size in enumerate(part for part in parts if isinstance(part, tuple)):
        (folder / f"{number}.png").write_bytes(png(picture(*size)))
        options += ["--image", folder / f"{number}.png"]
    return options


def run_two(cli, model, *options, family=QWEN3_5):
    """Runs transformers' own ids for the two images, and expects its reply."""
    expected = EXPECTED[family.name]["two"]
    reply = cli.json(
        *("run", model, "--ids", id_list(expected["prompt"])),
        *image_options(cli.home, CONVERSATIONS["two"]),
        *("--max-tokens", 20, "--temperature", 0, "--ignore-eos", "--threads", 1, *F32, *options),
    )
    assert reply["ids"] == expected["greedy"]
    return reply["stats"]


@pytest.mark.parametrize(
    ("model", "family", "options"),
    [
        (QWEN3_5, QWEN3_5, ()),
        (QWEN4, QWEN4, ()),
        (MODELS / "mlx", QWEN3_5, ()),
        (GGUF, QWEN3_5, AS_CONFIGURED),
    ],
    ids=["qwen3_5", "qwen4", "mlx", "gguf"],
)
def test_replies_are_those_of_transformers(cli, model, family, options):
    with serving(cli, model, *F32, *options) as server:
        assert_as_transformers(server, family)
        assert "vision" in server.json("/api/show", {"model": "any"})["capabilities"]


@both_families
def test_every_arrangement_gives_the_same_bits(cli, model):
    asked = [message(*parts) for parts in CONVERSATIONS.values()] + [message("no image")]
    with serving(cli, model, "--draft", "off", "--prompt-cache", "off") as server:
        plain = [ask(server, one)[1] for one in asked]
    arrangements = [
        ("--chunk", 7, "--threads", 2, "--draft", "lookup"),
        ("--chunk", 24, "--expert-cache", 2, "--draft", "mtp", "--draft-tokens", 3),  # layer-major
    ]
    for options in arrangements:
        with serving(cli, model, *options) as server, ThreadPoolExecutor(len(asked)) as pool:
            for _ in "batched", "restored":
                assert [got for _, got in pool.map(lambda one: ask(server, one), asked)] == plain


@needs_mpi
@both_families
def test_a_cluster_drafts_after_images(tmp_path, model):
    stats = run_two(
        Ranks(tmp_path / "home", 2), model, "--draft", "mtp", "--chunk", 50, family=model
    )
    assert stats["drafted"] and stats["encoded_images"] == 2


def test_the_tower_runs_once_for_an_image_and_never_for_text(cli, tmp_path):
    cache = ("--cache-dir", tmp_path / "cache")
    assert run_two(cli, QWEN3_5, *cache)["encoded_images"] == 2
    assert "encoded_images" not in run_two(cli, QWEN3_5, *cache)
    # Text does not so much as open the projector.
    folder = shutil.copytree(GGUF.parent, tmp_path / "gguf")
    (folder / MMPROJ.name).write_bytes(b"damaged")
    assert cli.json("run", folder, "hello", "--max-tokens", 2)["ids"]
    refusal = cli.failure("run", folder, "hello", *image_options(tmp_path, [(9, 9)]))
    assert MMPROJ.name in refusal


def test_the_prompt_cache_knows_an_image_by_its_pixels(cli):
    pixels = picture(256, 256)
    other = pixels.copy()
    other[-1, -1, -1] ^= 64
    opaque = np.dstack([pixels, np.full((256, 256), 255, np.uint8)])

    def cached(usage):
        return usage["prompt_tokens_details"]["cached_tokens"]

    with serving(cli, QWEN3_5, "--prompt-cache", "ram") as server:
        first = message(png(pixels), "what is this")
        usage, logprobs = ask(server, first)
        again, same = ask(server, message(png(opaque), "what is this"))
        assert cached(again) == usage["prompt_tokens"] - 1 and same == logprobs
        assert cached(ask(server, message(png(pixels), "is it a cat"))[0]) > 64
        later = [first, {"role": "assistant", "content": "waves"}, message((40, 40), "and this")]
        assert cached(ask(server, *later)[0]) > 64
        usage, changed = ask(server, message(png(other), "what is this"))
        assert cached(usage) < 10 and changed != logprobs


def as_ollama_converts(path):
    """One file, with the tower under Ollama's names and its q, k and v apart."""
    keys = {"block_count": 2, "embedding_length": 16, "attention.head_count": 2}
    keys |= {"patch_size": 16, "spatial_merge_size": 2, "longest_edge": 96 * 1024}
    tower = {}
    for name, tensor in tensor_files.read(QWEN3_5 / "model.safetensors").items():
        if not name.startswith("model.visual."):
            continue
        name = name.replace("model.visual", "v").replace("blocks", "blk")
        name = name.replace("embed.proj", "embed").replace("attn.proj", "attn_out")
        values = (np.frombuffer(tensor.data, "<u2").astype("<u4") << 16).view("<f4")
        values = values.reshape((-1, 2, 16, 16) if len(tensor.shape) == 5 else tensor.shape)
        if "qkv" in name:
            for letter, part in zip("qkv", np.split(values, 3), strict=True):
                tower[name.replace("attn.qkv", f"attn_{letter}")] = part
        else:
            tower[name] = values
    changes = {f"qwen35moe.vision.{key}": value for key, value in keys.items()}
    return with_metadata(GGUF, path, changes, tower)


def test_ollama_keeps_the_tower_in_either_of_its_places(cli, tmp_path):
    store, library = cli.home / ".ollama/models", "registry.ollama.ai/library"
    add_to_ollama(store, f"{library}/inside/latest", as_ollama_converts(tmp_path / "whole.gguf"))
    add_to_ollama(store, f"{library}/beside/latest", GGUF, projector=MMPROJ.read_bytes())
    run_two(cli, "inside:latest")
    run_two(cli, "beside:latest", *AS_CONFIGURED)
    cli.output("pack", "inside:latest", "-o", tmp_path / "packed")
    run_two(cli, tmp_path / "packed")


@pytest.mark.parametrize("source", [QWEN3_5, GGUF.parent], ids=["safetensors", "gguf"])
def test_a_folder_without_its_tower_names_the_command_that_adds_it(cli, tmp_path, source):
    packed = tmp_path / "packed"
    cli.output("pack", source, "-o", packed)
    manifest = json.loads((packed / "moestream.json").read_text())
    added = ("vision.safetensors", "mmproj.gguf", "preprocessor_config.json")
    manifest["files"] = [file for file in manifest["files"] if file["name"] not in added]
    (packed / "moestream.json").write_text(json.dumps(manifest))
    for name in added:
        (packed / name).unlink(missing_ok=True)

    assert cli.json("run", packed, "hello", "--max-tokens", 2)["ids"]
    refusal = cli.failure("run", packed, "hello", *image_options(tmp_path, [(9, 9)]))
    assert f"moestream pack MODEL -o {packed}" in refusal
    cli.output("pack", source, "-o", packed)
    run_two(cli, packed, *AS_CONFIGURED)


@pytest.mark.parametrize("source", [QWEN3_5, GGUF.parent], ids=["safetensors", "gguf"])
def test_a_download_brings_what_images_need(cli, source):
    with MockHub() as hub:
        hub.add("org/tiny", source)
        cli.env |= {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        run_two(cli, "org/tiny", *(() if source == QWEN3_5 else AS_CONFIGURED))
    cli.output("rm", "org/tiny")
    assert not list(cli.home.rglob("blobs/*"))


@pytest.mark.parametrize("listed", [True, False])
def test_a_pull_from_the_cache_fetches_the_projector_that_it_lacks(cli, listed):
    with MockHub() as hub:
        hub.add("org/tiny", GGUF.parent)
        cli.env |= {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        cli.output("run", "org/tiny", "hello", "-n", 1)
        link = next(cli.home.rglob(f"snapshots/*/{MMPROJ.name}"))
        for path in (link.resolve(), link, *(() if listed else cli.home.rglob("trees/*"))):
            path.unlink()
        cli.output("pull", "org/tiny")
    run_two(cli, "org/tiny", *AS_CONFIGURED)


def test_a_projector_that_is_missing_or_another_models_is_refused(cli, tmp_path):
    model, image = shutil.copy(GGUF, tmp_path), image_options(tmp_path, [(9, 9)])
    assert "mmproj" in cli.failure("run", model, "hello", *image)
    with_metadata(MMPROJ, tmp_path / "mmproj.gguf", {"clip.projector_type": "gemma3"})
    assert "gemma3" in cli.failure("run", model, "hello", *image)


def test_an_image_token_needs_an_image_and_an_image_its_token(cli, tmp_path):
    image = image_options(tmp_path, [(9, 9)])
    for model in QWEN3_5, GGUF:
        assert "none is given" in cli.failure("run", model, "--raw", "a <|image_pad|>")
    assert "0 of <|image_pad|> for 1 image" in cli.failure("run", QWEN3_5, "--raw", "a", *image)
    raw = cli.json("run", QWEN3_5, "--raw", "<|image_pad|>", *image, "--max-tokens", 1)
    assert raw["stats"]["prompt_tokens"] == 64
    # In a chat, its spelling is the user's text.
    assert cli.json("run", QWEN3_5, "<|image_pad|>", *image, "--max-tokens", 1)["ids"]
