"""Whichever call fails, the result is the usual one or a line that names the cause.

Under a sanitizer, a leak on any of these paths fails as well.
"""

import contextlib
import http.client
import json
import shutil
from functools import partial

import pytest
from faults import FAULTY, Injector
from mock_hub import MockHub
from packing import MANIFEST, contents
from program import Program, error_line, id_list
from scripted_model import scripted_model
from serving import CHAT, MESSAGES, ROUTES, events, reply_text, serving, simple, user
from tiny_models import Tiny

pytestmark = pytest.mark.skipif(not FAULTY.exists(), reason=f"{FAULTY.name} is not built")

SMALL = ("--threads", 2, "--ctx", 256, "--device", "cpu")
GREEDY = (*SMALL, "--temperature", 0, "--max-tokens", 6)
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


@pytest.fixture
def cli(tmp_path, injector):
    program = Program(tmp_path / "home", FAULTY)
    program.env |= injector.env
    return program


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def survives(cli, injector, out):
    """Sweeps a command. `result` reduces its output, and what it left in `out`, to be compared.

    With `reruns`, the command must then succeed on top of whatever a failure left there.
    """

    def check(*args, result=bytes, stdin=b"", prepare=lambda: None, reruns=False):
        def attempt():
            shutil.rmtree(out, ignore_errors=True)
            prepare()
            return cli.call(*args, stdin=stdin)

        def judge(ended):
            if ended.returncode:
                assert ended.returncode == 1, ended.stderr.decode(errors="replace")
                line = error_line(ended.stderr)
                assert injector.names_the_cause(line), line
            else:
                assert result(ended.stdout) == expected
            if reruns:
                assert result(cli.output(*args, stdin=stdin)) == expected

        usual = attempt()
        assert usual.returncode == 0, usual.stderr
        expected = result(usual.stdout)
        cli.env["FAULT_STUTTER"] = "1"
        stuttered = attempt()
        del cli.env["FAULT_STUTTER"]
        assert stuttered.returncode == 0, stuttered.stderr
        assert result(stuttered.stdout) == expected
        injector.sweep(attempt, judge)

    return check


def without_figures(output):
    """The JSON with only the types of its statistics, which vary from run to run."""
    reply = json.loads(output)
    return reply | {"stats": {name: type(value) for name, value in reply["stats"].items()}}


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


def packed(folder):
    files = contents(folder)
    return files | {MANIFEST: json.loads(files[MANIFEST])}


def test_pack(survives, out):
    command = ("pack", Tiny("qwen3_moe").path, "-o", out, "--bits", 4)
    survives(*command, result=lambda _: packed(out), reruns=True)


def test_verify(cli, survives, tmp_path):
    cli.output("pack", MODEL.path, "-o", tmp_path / "packed")
    survives("verify", tmp_path / "packed")


@pytest.fixture
def hub(cli, out):
    with MockHub() as mock:
        mock.add("org/model", Tiny("qwen3_moe").path)
        mock.redirect = True
        del cli.env["HF_HUB_OFFLINE"]
        cli.env |= {"HF_ENDPOINT": mock.url, "HF_HOME": str(out / "hub"), "no_proxy": "*"}
        yield mock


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


def shape(value):
    """A JSON value without the ids, times and counts that differ between replies."""
    if isinstance(value, dict):
        return {key: shape(member) for key, member in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else type(value)


def exchange(server, route, body):
    with contextlib.suppress(OSError, http.client.HTTPException):  # it may only hang up
        return server.ask(route, body)


def test_server_goes_on_serving(cli, injector, tmp_path):
    asked = [(route, simple(route, stream=stream)) for route in ROUTES for stream in (False, True)]
    call = {"messages": [user("Rain?")], "max_tokens": 20, "temperature": 0}
    asked += [
        (CHAT, call | {"tools": TOOLS, "logprobs": True, "top_logprobs": 2}),
        (MESSAGES, call | {"tools": [{"name": "weather", "input_schema": SCHEMA}], "stream": True}),
    ]
    asked += [(path, None) for path in ("/v1/models", "/api/tags")]

    def result(data):
        return body and reply_text(route, data), shape(events(data))

    def judge(response):
        if (
            response
            and response.status == 200
            and b'"error":' not in response.data.replace(b'"error":null', b"")
        ):
            assert result(response.data) == expected
        elif response and response.status != 200:
            assert response.status in (500, 503), response.data
            assert injector.names_the_cause(response.data.decode()), response.data
        assert result(server.raw(route, body)) == expected

    model = scripted_model(tmp_path, SCRIPT)
    with serving(cli, model, "--ctx", 1024, "--expert-cache", 4) as server:
        for route, body in asked:
            expected = result(server.raw(route, body))
            injector.sweep(partial(exchange, server, route, body), judge)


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
