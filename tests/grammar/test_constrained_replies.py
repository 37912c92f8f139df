"""A model with random weights writes only what the grammar forces on it."""

import json

import jsonschema
import pytest
from program import Program
from serving import CHAT, COMPLETIONS, serving, simple
from tiny_models import Tiny

MODEL = Tiny("qwen3_moe").path
REPLIES = 20


def record(required=None, **properties):
    return {"type": "object", "properties": properties, "required": required or list(properties)}


def string(**keywords):
    return {"type": "string", **keywords}


def tagged(kind, **properties):
    return record(kind={"const": kind}, **properties) | {"additionalProperties": False}


TREE = record(
    value={"type": "integer"},
    children={"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2},
    required=["value"],
)
SCHEMAS = {
    "strings": record(a=string(minLength=2, maxLength=9), b={"type": ["string", "null"]}),
    "numbers": record(
        a={"type": "integer", "minimum": -130, "exclusiveMaximum": 2047},
        b={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.3},
        c={"type": "number", "maximum": -1e6},
        d={"type": "number"},
    ),
    "formats": record(**{f: string(format=f) for f in ("date", "time", "date-time", "uuid")}),
    "patterns": record(
        a=string(pattern=r'^(ab|[^\x00-~]|["\\\n]){2,5}\.\w$'),
        b=string(pattern="^[a-z]+-[0-9]*$", minLength=4, maxLength=12),
        c=string(format="email", maxLength=40),
    ),
    "recursion": {"$defs": {"tree": TREE}, "$ref": "#/$defs/tree"},
    "union": {"oneOf": [tagged("a", x={"type": "boolean"}), tagged("é", y={"enum": [1, None]})]},
    "tuple": {
        "type": "array",
        "prefixItems": [{"const": {"a": [1]}}, string(maxLength=3)],
        "items": {"anyOf": [{"type": "boolean"}, {"type": "integer", "minimum": 7}]},
        "minItems": 3,
        "maxItems": 6,
    },
    "merged": {"allOf": [record(a={"minimum": 1}), record(a={"type": "integer", "maximum": 9})]},
    "open": record(a={"type": "null"}) | {"additionalProperties": {"enum": ["x", 2.5]}},
    "map": {
        "type": "object",
        "propertyNames": {"pattern": "^[a-f]{3}$"},
        "additionalProperties": {"type": "boolean"},
    },
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(
        Program(tmp_path_factory.mktemp("home")), MODEL, "--prompt-cache", "off"
    ) as running:
        yield running


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_finished_reply_validates(server, name):
    rules = {"temperature": 2, "top_k": 0, "top_p": 1, "ignore_eos": False}
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    validator = jsonschema.Draft202012Validator(SCHEMAS[name], format_checker=checker)
    texts = []
    for seed in range(4 * REPLIES):
        route = COMPLETIONS if seed % 2 else CHAT
        body = simple(route, "Hi", 400, seed=seed, json_schema=SCHEMAS[name], **rules)
        (reply,) = server.json(route, body)["choices"]
        if reply["finish_reason"] == "stop":
            texts.append(reply["text"] if seed % 2 else reply["message"]["content"])
            validator.validate(json.loads(texts[-1]))
        if len(texts) == REPLIES:
            break
    assert len(texts) == REPLIES
    assert len(set(texts)) > 3


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"const": 100000000000000000000}', "'const'"),
        ("{} x", "schema.json"),
        ("false", "no value"),
    ],
)
def test_a_bad_schema_is_one_line(cli, tmp_path, text, named):
    path = tmp_path / "schema.json"
    path.write_text(text)
    assert named in cli.failure("run", MODEL, "-p", "Hi", "--json-schema", path)
