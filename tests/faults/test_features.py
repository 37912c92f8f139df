"""The same faults as in test_faults.py, at the places that a plain run does not reach."""

import json
import os
import shutil

import pytest
from faults import (
    FAULTY,
    GREEDY,
    SHARE,
    SMALL,
    Injector,
    needs_injector,
    packed,
    without_figures,
)
from packing import MANIFEST, flip
from pictures import encoded, message, picture, png
from program import FIXTURES, ROOT, Program, error_line, id_list
from scripted_model import random_model
from seeing_models import MODELS, QWEN3_5
from serving import (
    CHAT,
    COMPLETIONS,
    GENERATE,
    MESSAGES,
    RESPONSES,
    serving,
    simple,
    until,
    user,
)
from stores import add_to_ollama
from tiny_models import Tiny, edit_json

pytestmark = needs_injector

MODEL, GGUF = Tiny("qwen3_moe"), FIXTURES / "gguf_qwen3_f32/model.gguf"
SCORE = ("--ids", id_list(MODEL.ids), "--json", *SMALL)
PICTURE = png(picture(50, 37))
GO_TEMPLATE = (
    '{{ range .Messages }}{{ printf "<%s>" .Role }}{{ .Content | print }}{{ end }}<assistant>'
)


@pytest.fixture(scope="module")
def injector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    injector, plain = Injector(folder, share=SHARE), Program(folder / "home", FAULTY)
    plain.env |= injector.env | {"FAULT_SPARE": "1"}
    for model in (MODEL.path, GGUF, QWEN3_5):
        plain.json("run", model, "-p", "Hi", "--expert-cache", 4, *GREEDY)
    plain.output("pack", MODEL.path, "-o", folder / "packed")
    return injector


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (QWEN3_5, "palette.png"),
        (QWEN3_5, "progressive.jpg"),
        (MODELS / "gguf/tiny.gguf", "turned.webp"),
    ],
    ids=["png", "jpeg", "webp-and-mmproj"],
)
def test_images(survives, model, name):
    image = ("--image", ROOT / "tests/fuzz/seeds/images" / name, "--image-tokens", 64)
    survives("run", model, "-p", "What?", *image, *GREEDY)


@pytest.fixture
def stores(cli, tmp_path):
    cli.env["OLLAMA_MODELS"] = str(tmp_path / "ollama")
    modelfile = {"template": GO_TEMPLATE, "system": "Be brief.", "params": {"stop": ["zz"]}}
    modelfile["messages"] = [user("a"), {"role": "assistant", "content": "b"}]
    for tag, config in (("latest", {}), ("rendered", {"renderer": "qwen3"})):
        path = f"registry.ollama.ai/library/m/{tag}"
        add_to_ollama(tmp_path / "ollama", path, MODELS / "gguf/tiny.gguf", config, **modelfile)
    folder = cli.home / ".lmstudio/models/org/name-GGUF"
    folder.mkdir(parents=True)
    shutil.copy(GGUF, folder / "name-F32.gguf")


@pytest.mark.parametrize("name", ["m", "m:rendered"])
def test_a_modelfile(survives, stores, name):
    request = json.dumps({"messages": [user("Hi")]}).encode()
    survives("template", name, "--request", "-", stdin=request)


@pytest.mark.parametrize("name", ["m", "name:F32"])
def test_other_programs_models(survives, stores, name):
    survives("run", name, "-p", "Hi", *GREEDY)


def test_list(cli, injector, stores, hub):
    """It passes over a folder that it cannot read, and lists nothing that is not there."""

    def paths(output):
        return {model["path"] for model in json.loads(output)["models"]}

    def judge(ended):
        said = ended.stderr.decode()
        if ended.returncode:
            assert ended.returncode == 1 and injector.names_the_cause(said), said
        else:
            assert len(paths(ended.stdout) & expected) >= len(expected) - 2
            assert all(map(os.path.exists, paths(ended.stdout)))

    cli.output("run", "org/model", "-p", "Hi", *GREEDY)
    cli.output("pull", "org/model")
    expected = paths(cli.output("list", "--json"))
    injector.sweep(lambda: cli.call("list", "--json"), judge)


def test_rm_keeps_what_other_models_need(cli, hub, out, tmp_path):
    """Those are another quantization with its projector, and the same one at an older commit."""
    injector = Injector(tmp_path, depth=4 if SHARE == 1 else 2)
    cli.env |= injector.env

    def publish(commit):
        folder = shutil.copytree(MODELS / "gguf", tmp_path / commit)
        weights = (folder / "tiny.gguf").read_bytes()
        (folder / "tiny.gguf").unlink()
        for tag in ("Q4_0", "Q8_0"):
            (folder / f"tiny-{tag}.gguf").write_bytes(weights + (tag + commit).encode())
        return hub.add("org/two", folder, revision=commit)

    def files():
        return {path for path in out.glob("**/snapshots/*/*") if path.exists()}

    def attempt():
        shutil.rmtree(out)
        shutil.copytree(tmp_path / "before", out, symlinks=True)
        return cli.call("rm", "org/two:Q4_0")

    def judge(ended):
        assert ended.returncode in (0, 1) and files() >= kept, ended.stderr

    publish("old"), publish("main")
    (tmp_path / "picture.png").write_bytes(PICTURE)
    for name in ("org/two:Q4_0@old", "org/two:Q4_0", "org/two:Q8_0"):
        cli.output("run", name, "-p", "Hi", "--image", tmp_path / "picture.png", *GREEDY)
    kept = {path for path in files() if not path.read_bytes().endswith(b"Q4_0main")}
    assert len(kept) == 4
    shutil.copytree(out, tmp_path / "before", symlinks=True)
    injector.sweep(attempt, judge)


@pytest.mark.parametrize("form", ["tiktoken", "sentencepiece"])
def test_other_tokenizer_files(survives, tmp_path, form):
    (tmp_path / "config.json").write_text('{"model_type": "kimi_k2"}')
    if form == "tiktoken":
        lines = (f"{encoded(token)} {i}\n" for i, token in enumerate([b"a", b"b", b" ", b"ab"]))
        (tmp_path / "tiktoken.model").write_text("".join(lines))
        (tmp_path / "tokenization_a.py").write_text(r'pat_str = r"\p{L}+|\s"')
    else:
        pieces = [b"<unk>", b"a", b"b", b"ab", "▁".encode()]
        fields = b"".join(b"\n%c\n%c%s" % (len(p) + 2, len(p), p) for p in pieces)
        (tmp_path / "tokenizer.model").write_bytes(fields + b"\x12\x02\x18\x02\x1a\x02\x20\x00")
    survives("tokenize", tmp_path, "-p", "ab ba")


@pytest.mark.parametrize("io", ["auto", "pread"])
def test_a_mirror(survives, tmp_path, io):
    options = ("--mirror", MODEL.copy(tmp_path), "--expert-cache", 4, "--io", io)
    survives("score", MODEL.path, *SCORE, *options, result=without_figures)


def test_layer_major_prefill(survives):
    options = ("--chunk", 16, "--expert-cache", 8, "--stream-layers", 3, "--kv-bits", 8)
    survives("run", MODEL.path, "--ids", id_list(MODEL.ids * 3), *GREEDY, *options)


@pytest.mark.parametrize("name", ["qwen4_moe", "gguf_deepseek_v4", "nvfp4_inkling2_loop"])
def test_draft_heads(survives, tmp_path, name):
    survives("run", Tiny(name).with_head(tmp_path), "--ids", "5,6,7", *GREEDY, "--draft", "mtp")


@pytest.mark.parametrize(
    "name", ["gemma4", "mxfp4_gpt_oss", "mxfp4_kimi_k3", "gguf_nemotron_h_q8_0", "glm5_next"]
)
def test_families(survives, name):
    survives("run", Tiny(name).path, "--ids", "5,6,7", *GREEDY)


@pytest.fixture
def whole(cli, tmp_path):
    cli.output("pack", MODEL.path, "-o", tmp_path / "whole")
    return tmp_path / "whole"


def test_a_packed_folder_is_checked_as_it_is_read(survives, whole):
    survives("score", whole, *SCORE, "--expert-cache", 4, result=without_figures)


def test_a_repair(survives, whole, out):
    """It never costs the user's edit."""
    (whole / "generation_config.json").write_text('{"top_k": 3}')

    def damage():
        shutil.copytree(whole, out)
        files = json.loads((out / MANIFEST).read_text())["files"]
        layer = next(file for file in files if file["name"].endswith(".experts"))
        flip(out / layer["name"], layer["header_bytes"])
        (out / "tokenizer.json").unlink()

    def result(_):
        assert packed(out) == packed(whole)

    survives("pack", MODEL.path, "-o", out, prepare=damage, result=result, reruns=True)


def test_packing_a_gguf_model_with_its_projector(survives, out):
    command = ("pack", MODELS / "gguf/tiny.gguf", "-o", out)
    survives(*command, result=lambda _: packed(out), reruns=True)


def test_the_cache_command(cli, survives, out, tmp_path):
    def entries(output):
        return json.loads(output)["entries"]

    def bytes_left(_):
        return sum(path.stat().st_size for path in out.iterdir())

    def fill():
        shutil.copytree(tmp_path / "filled", out)

    run = ("run", MODEL.path, "--ids", id_list(MODEL.ids * 2), *GREEDY)
    cli.output(*run, "--cache-dir", tmp_path / "filled")
    survives("cache", "list", "--cache-dir", out, "--json", result=entries, prepare=fill)
    survives("cache", "clear", "--cache-dir", out, result=bytes_left, prepare=fill)


def test_a_config_file(cli, injector, tmp_path):
    """Its last line is wrong, so that no server starts."""
    (tmp_path / "serve.conf").write_text("model = a\ncache-dir = ~/prompts\nport = none\n")

    def judge(ended):
        line = error_line(ended.stderr)
        assert ended.returncode == 1 and injector.names_the_cause(line), line

    injector.sweep(lambda: cli.call("serve", "--config", tmp_path / "serve.conf"), judge)


def test_newer_requests(cli, injector, tmp_path):
    model = random_model(tmp_path)
    added = json.loads((model / "tokenizer.json").read_text())["added_tokens"]
    marks = [f"<|fim_{part}|>" for part in ("prefix", "suffix", "middle")]
    edit_json(model / "tokenizer.json", added_tokens=[added[0] | {"content": m} for m in marks])
    gap = {"input_prefix": "a", "input_suffix": "b", "input_extra": [{"text": "c"}]}
    with serving(cli, model, "--ctx", 1024) as server:
        previous = server.json(RESPONSES, simple(RESPONSES))["id"]
        for route, body in [
            ("/infill", simple(COMPLETIONS, stream=True) | gap),
            (COMPLETIONS, simple(COMPLETIONS, n=2, echo=True, logprobs=2, logit_bias={"5": 9})),
            (CHAT, simple(CHAT, guided_regex="(?!b)[a-c]{3}", stop_token_ids=[7])),
            (CHAT, simple(CHAT, reasoning_effort="low", thinking_budget=2)),
            (RESPONSES, simple(RESPONSES, previous_response_id=previous, store=False)),
            ("/api/show", {"model": "copy"}),
            *((path, None) for path in ("/api/ps", "/status", "/metrics")),
        ]:
            injector.sweep_request(server, route, body)


def test_embeddings(cli, injector, tmp_path):
    model = Tiny("qwen3").copy(tmp_path)
    modules = [{"type": f"sentence_transformers.models.{n}"} for n in ("Transformer", "Pooling")]
    (model / "modules.json").write_text(json.dumps(modules))
    (model / "1_Pooling").mkdir()
    (model / "1_Pooling/config.json").write_text('{"pooling_mode": "mean"}')

    def vectors(_, data):
        answer = json.loads(data)
        return answer.get("data") or answer["embeddings"]

    with serving(cli, model, "--ctx", 256) as server:
        body = {"input": ["Hi", "there"], "encoding_format": "base64"}
        for route in ("/v1/embeddings", "/api/embed"):
            injector.sweep_request(server, route, body, vectors)


def test_images_in_requests(cli, injector):
    source = {"type": "base64", "media_type": "image/png", "data": encoded(PICTURE)}
    options = ("--ctx", 1024, "--prompt-cache", "off", "--image-tokens", 64)
    with serving(cli, QWEN3_5, *options) as server:
        for route, body in [
            (CHAT, simple(CHAT) | {"messages": [message(PICTURE, "What?")]}),
            (MESSAGES, simple(MESSAGES, [{"type": "image", "source": source}])),
            (GENERATE, simple(GENERATE) | {"images": [encoded(PICTURE)]}),
        ]:
            injector.sweep_request(server, route, body)


def test_loading_a_model_beside_another(cli, injector):
    def unload():
        server.raw(GENERATE, {"model": "model", "keep_alive": 0})
        until(lambda: server.loaded() == [MODEL.name])

    with serving(cli, [MODEL.path, GGUF], "--ctx", 256, "--prompt-cache", "ram") as server:
        first = simple(COMPLETIONS, model=MODEL.name)
        expected = server.text(COMPLETIONS, first)
        body = simple(COMPLETIONS, model="model")
        injector.sweep_request(server, COMPLETIONS, body, prepare=unload)
        assert server.text(COMPLETIONS, first) == expected
