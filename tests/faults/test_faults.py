"""Whichever call fails, the result is the usual one or a line that names the cause.

Under a sanitizer, a leak on any of these paths fails as well.
"""

import json
import shutil

import pytest
from faults import GREEDY, SMALL, Injector, exchange, needs_injector, packed, without_figures
from program import id_list
from scripted_model import scripted_model
from serving import CHAT, MESSAGES, ROUTES, serving, simple, user
from tiny_models import Tiny

pytestmark = needs_injector

MODEL = Tiny("mlx_qwen3_5_moe_4bit")
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "pattern": "^[a-zZü]+$"},
        "days": {"anyOf": [{"type": "integer", "minimum": 1}, {"enum": ["all", None]}]},
    },
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
SCRIPT = ["<think>", "Hm.", "</think>", "Rain.", "<tool_call>"]
SCRIPT += ['\n{"name": "weather", "arguments": {"city": "Zürich"}}\n', "</tool_call>"]


@pytest.fixture(scope="module")
def injector(tmp_path_factory):
    return Injector(tmp_path_factory.mktemp("faults"))


@pytest.mark.parametrize("io", ["auto", "pread"])
def test_run(survives, io):
    options = ("--expert-cache", 4, "--io", io, "--json")
    survives("run", MODEL.path, "-p", "Hé", *GREEDY, *options, result=without_figures)


@pytest.mark.parametrize("name", ["gguf_deepseek_v2_kv_b", "fp8_deepseek_v41"])
def test_other_formats_and_families(survives, name):
    survives("run", Tiny(name).path, *GREEDY, stdin=b"hello")


def test_run_with_a_schema(survives, tmp_path):
    items = {"oneOf": [{"pattern": "^(?!a)"}, {"enum": [1, "b"]}], "type": ["string", "integer"]}
    unique = {"type": "array", "items": items, "uniqueItems": True, "minItems": 2}
    both = {"prefixItems": [unique, SCHEMA], "type": "array", "minItems": 2}
    (schema := tmp_path / "schema.json").write_text(json.dumps(both))
    survives("run", MODEL.path, "-p", "a", "--json-schema", schema, "--stop", "zz", *GREEDY)


def test_score(survives, out):
    def result(output):
        return without_figures(output), (out / "logits.npy").read_bytes()

    options = ("--ids", id_list(MODEL.ids), "--logits", out / "logits.npy", "--json", *SMALL)
    survives("score", MODEL.path, *options, result=result, prepare=out.mkdir)


@pytest.mark.parametrize("warm", [False, True])
def test_prompt_cache(cli, survives, out, tmp_path, warm):
    command = ("run", MODEL.path, "--ids", id_list(MODEL.ids * 2), *GREEDY, "--cache-dir")
    cli.output(*command, filled := tmp_path / "filled")
    survives(*command, out, prepare=lambda: warm and shutil.copytree(filled, out), reruns=True)


def test_pack(survives, out):
    command = ("pack", Tiny("qwen3_moe").path, "-o", out, "--bits", 4)
    survives(*command, result=lambda _: packed(out), reruns=True)


def test_verify(cli, survives, tmp_path):
    cli.output("pack", MODEL.path, "-o", tmp_path / "packed")
    survives("verify", tmp_path / "packed")


def test_pull(survives, hub, out):
    command = ("pull", "org/model", "-o", out / "packed")
    survives(*command, result=lambda _: packed(out / "packed"), reruns=True)


def test_download(survives, hub):
    survives("tokenize", "org/model", "-p", "hello", reruns=True)


def test_chat_turns(cli, injector, out):
    """A turn or a command that fails says so, and the chat goes on."""
    out.mkdir()
    lines = f"hello\n/save {out / 'chat'}\n/load {out / 'chat'}\nagain\n".encode()
    command = ("chat", MODEL.path, *GREEDY, "--prompt-cache", "ram", "--system", "Be brief.")
    expected = cli.output(*command, stdin=lines)

    def judge(ended):
        said = ended.stderr.decode(errors="replace")
        assert ended.returncode in (0, 1), said
        assert ended.stdout == expected or injector.names_the_cause(said), said

    injector.sweep(lambda: cli.call(*command, stdin=lines), judge)


def test_server_goes_on_serving(cli, injector, tmp_path):
    asked = [(route, simple(route, stream=stream)) for route in ROUTES for stream in (False, True)]
    call = {"messages": [user("Rain?")], "max_tokens": 20, "temperature": 0}
    asked += [
        (CHAT, call | {"tools": TOOLS, "logprobs": True, "top_logprobs": 2}),
        (MESSAGES, call | {"tools": [{"name": "weather", "input_schema": SCHEMA}], "stream": True}),
    ]
    asked += [(path, None) for path in ("/v1/models", "/api/tags")]

    model = scripted_model(tmp_path, SCRIPT)
    with serving(cli, model, "--ctx", 1024, "--expert-cache", 4) as server:
        for route, body in asked:
            injector.sweep_request(server, route, body)


def test_a_failure_is_not_taken_for_what_the_template_cannot_do(cli, tmp_path):
    """The template is tried out through the calls that render the prompt, hence the depth."""
    injector = Injector(tmp_path, depth=4)
    cli.env |= injector.env
    body = {"messages": [{"role": "system", "content": "Be brief."}, user("Rain?")]}

    def judge(response):
        if response and response.status == 200:
            assert response.data == expected
        elif response:
            assert injector.names_the_cause(response.data.decode()), response.data

    with serving(cli, MODEL.path, "--ctx", 256) as server:
        expected = server.raw("/tokenize", body)
        injector.sweep(lambda: exchange(server, "/tokenize", body), judge)
