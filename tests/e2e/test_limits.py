"""Input past a limit of docs/limits.md is refused by name, in little memory."""

import json
import re
import resource
import struct
import subprocess

import pytest
from pictures import picture, png
from program import PROGRAM, TIMEOUT_S, error_line
from seeing_models import QWEN3_5
from tiny_models import Tiny, edit_json

CAP = 96 << 20
REQUEST = b'{"messages": [{"role": "user", "content": "Hi"}]}'


def _cap():
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))


@pytest.fixture
def refusal(cli):
    def call(*args, cap=_cap):
        words = [PROGRAM, *map(str, args)]
        options = {"capture_output": True, "timeout": TIMEOUT_S, "check": False}
        return subprocess.run(words, env=cli.env, preexec_fn=cap, **options)

    # A sanitizer cannot start under the cap.
    cap = _cap if call("--version").returncode == 0 else None

    def refuse(*args):
        result = call(*args, cap=cap)
        assert result.returncode == 1, result.stderr
        return error_line(result.stderr)

    return refuse


def write_sparse(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def objects(count=1 << 19):
    return b"[" + b"{}," * count + b"0]"


@pytest.mark.parametrize(
    "name", ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
)
def test_json_files(refusal, tmp_path, name):
    model = Tiny("qwen3").copy(tmp_path)
    for value, said in [
        (objects(), "262144 lists"),
        (b"[" * 129, "limit of 128"),
        (None, "larger"),
    ]:
        if value:
            (model / name).write_bytes(b'{"a": ' + value + b"}")
        else:
            write_sparse(model / name, b"{", 1 << 30)
        message = refusal("run", model, "-p", "Hi")
        assert name in message
        assert said in message


@pytest.mark.parametrize("option", ["--file", "--json-schema"])
def test_input_file(refusal, tmp_path, option):
    write_sparse(tmp_path / "large", b"", 1 << 30)
    prompt = () if option == "--file" else ("-p", "Hi")
    assert "256M" in refusal("run", Tiny("qwen3").path, *prompt, option, tmp_path / "large")


def test_request_of_many_objects(refusal, tmp_path):
    (tmp_path / "request").write_bytes(b'{"messages": ' + objects() + b"}")
    assert "262144" in refusal("template", Tiny("qwen3").path, "--request", tmp_path / "request")


@pytest.mark.parametrize("claimed", [None, 1 << 29, 1 << 63])
def test_safetensors_header(refusal, tmp_path, claimed):
    model, header = Tiny("qwen3").copy(tmp_path), b'{"__metadata__": ' + objects() + b"}"
    start = struct.pack("<Q", claimed or len(header)) + header
    write_sparse(model / "model.safetensors", start, 1 << 30)
    assert "model.safetensors" in refusal("run", model, "--ids", 1)


def _array(kind, count):
    return struct.pack("<IQ", kind, count)


_ONE_VALUE = struct.pack("<QQQ", 0, 1, 1) + b"k" + struct.pack("<I", 9)


@pytest.mark.parametrize(
    "rest",
    [
        struct.pack("<QQ", 1 << 21, 0),
        struct.pack("<QQ", 0, 1 << 17),
        struct.pack("<QQQ", 0, 1, 1 << 29),
        _ONE_VALUE + _array(10, 1 << 27),
        _ONE_VALUE + _array(8, 1 << 27),
        _ONE_VALUE + _array(9, 1) * 10,
    ],
    ids=["tensors", "values", "key", "numbers", "strings", "nesting"],
)
def test_gguf_header(refusal, tmp_path, rest):
    write_sparse(tmp_path / "model.gguf", b"GGUF" + struct.pack("<I", 3) + rest, 1 << 32)
    assert "model.gguf is damaged" in refusal("run", tmp_path / "model.gguf", "--ids", 1)


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ 'ab' * 10**12 }}", "MiB"),
        (
            "{% set n = namespace(s='a') %}"
            "{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "MiB",
        ),
        ("{% set r = range(99999) %}{% for _ in r %}{{ 1 if -1 in r }}{% endfor %}", "steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "600 levels"),
        ("{{ " + "(" * 999 + "1" + ")" * 999 + " }}", "600 levels"),
        ("{{ range(10**9) }}", "100000"),
        (" " * (1 << 20) + "a", "1048576 bytes"),
    ],
    ids=["repeat", "doubling", "loops", "recursion", "nesting", "range", "source"],
)
def test_template(refusal, tmp_path, template, said):
    model = Tiny("qwen3").copy(tmp_path)
    edit_json(model / "tokenizer_config.json", chat_template=template)
    (tmp_path / "request").write_bytes(REQUEST)
    assert said in refusal("template", model, "--request", tmp_path / "request")


def test_a_running_model_gives_its_template_less(refusal, tmp_path):
    model = Tiny("qwen3").copy(tmp_path)
    edit_json(model / "tokenizer_config.json", chat_template="{{ ('a' * 3000000)[:9] }}")
    assert "limit of 2 MiB" in refusal("run", model, "-p", "Hi")


def _uses(schema):
    """Thousands of values that each have a bound of their own, and this schema."""
    members = {str(i): {"$ref": "#/$defs/it", "maxLength": 5} for i in range(4096)}
    return {"properties": members, "$defs": {"it": schema}}


def _chain(count, link):
    links = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(count)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(count): {}}}


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ({"enum": list(range(4097))}, "4096 entries"),
        ({"enum": [f"{i:099}" for i in range(4096)]}, "131072 grammar rules"),
        (_chain(300, lambda inner: {"items": inner}), "256 deep"),
        (_chain(300, lambda inner: {"allOf": [inner]}), "256 deep"),
        ({"properties": {str(i): {"multipleOf": i + 0.5} for i in range(15)}}, "14 different"),
        ({"oneOf": [{"const": i} for i in range(4096)]}, "combinations"),
        (_uses({"const": "a" * 400000}), "combinations"),
        ({"type": "string", "pattern": "^(?=.*a.{20}$)b{30}"}, "too many states"),
    ],
    ids=["list", "rules", "depth", "terms", "divisors", "work", "value", "pattern"],
)
def test_schema(refusal, tmp_path, schema, said):
    (tmp_path / "schema").write_text(json.dumps(schema))
    assert said in refusal(
        "run", Tiny("qwen3").path, "-p", "Hi", "--json-schema", tmp_path / "schema"
    )


def test_the_least_budget_counts_a_schema(cli, tmp_path):
    def least(*options):
        run = ("run", Tiny("qwen3").path, "-p", "Hi", "--device", "cpu")
        line = cli.failure(*run, "--memory", "1M", *options)
        return int(re.findall(r"(\d+)M", line)[-1])

    (tmp_path / "schema").write_text("{}")
    assert least("--json-schema", tmp_path / "schema") > least()


def test_token_id_far_past_the_others(refusal, tmp_path):
    path = Tiny("qwen3").copy(tmp_path) / "tokenizer.json"
    path.write_text(path.read_text().replace('"!":3', '"!":4194304'))
    assert "4194304" in refusal("tokenize", path.parent, "-p", "Hi")


def progressive_jpeg(scans):
    """One grey block, whose every coefficient comes in scans of its own."""

    def segment(marker, data):
        return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data

    code = b"\1" + bytes(16)
    tables = segment(0xDB, b"\0" + b"\1" * 64) + segment(0xC4, b"\0" + code + b"\x10" + code)
    frame = segment(0xC2, struct.pack(">BHH", 8, 8, 8) + b"\1\1\x11\0")
    bands = [(0, 0)] + [(k, bits) for bits in (0x01, 0x10) for k in range(1, 64)]
    rest = (segment(0xDA, bytes([1, 1, 0, k, k, bits])) + b"\x7f" for k, bits in bands[:scans])
    return b"\xff\xd8" + tables + frame + b"".join(rest) + b"\xff\xd9"


@pytest.mark.parametrize(
    ("inside", "past", "said"),
    [
        (progressive_jpeg(100), progressive_jpeg(101), "too many scans"),
        (png(picture(200, 1)), png(picture(201, 1)), "200 times"),
        (None, png(picture(1, 1), size=(12000, 10001)), "120 million"),
    ],
    ids=["scans", "sides", "pixels"],
)
def test_image(cli, refusal, tmp_path, inside, past, said):
    run = ("run", QWEN3_5, "-p", "Hi", "-n", 1, "--image", tmp_path / "image")
    if inside:
        (tmp_path / "image").write_bytes(inside)
        cli.output(*run)
    (tmp_path / "image").write_bytes(past)
    assert said in refusal(*run)
