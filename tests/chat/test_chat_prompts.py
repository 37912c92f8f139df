"""`moestream template` beside transformers' apply_chat_template."""

import copy
import json
import subprocess
from pathlib import Path

import jinja2.sandbox
import pytest
from conversations import HELLO, REQUESTS, TOOLS, parts, say, tool_round
from program import PROGRAM, SHARED, how_to_supply
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

MODELS = SHARED / "reference/models"
OWN = Path(__file__).parent / "templates"
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
CONFIG = "tokenizer_config.json"


def write_model(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        text = contents if isinstance(contents, str) else json.dumps(contents)
        (folder / name).write_bytes(text.encode())
    Tokenizer(models.BPE()).save(str(folder / "tokenizer.json"))
    return folder


def files_of(path):
    text = path.read_text(encoding="utf-8")
    return {CONFIG: text} if path.name == CONFIG else {"chat_template.jinja": text, CONFIG: TOKENS}


def run(folder, request, *options):
    path = folder / "request.json"
    path.write_text(request if isinstance(request, str) else json.dumps(request))
    return subprocess.run(
        [PROGRAM, "template", folder, "--request", path, *options], capture_output=True
    )


def prompt(folder, request):
    result = run(folder, request)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


def error(folder, request):
    result = run(folder, request)
    assert (result.returncode, result.stdout) == (1, b"")
    assert result.stderr.count(b"\n") == 1
    return result.stderr.decode()


def apply(tokenizer, request):
    continues = request.get("continue_final_message", False)
    return tokenizer.apply_chat_template(
        request["messages"],
        tools=request.get("tools"),
        add_generation_prompt=request.get("add_generation_prompt", not continues),
        continue_final_message=continues,
        tokenize=False,
        **request.get("chat_template_kwargs", {}),
    )


def plain_spellings(request):
    """The request as given, then with its parts joined, its arguments parsed, and both."""
    for join, parse in [(False, False), (True, False), (False, True), (True, True)]:
        changed = copy.deepcopy(request)
        for message in changed["messages"]:
            if join and isinstance(message["content"], list):
                message["content"] = "".join(part["text"] for part in message["content"])
            for call in message.get("tool_calls") or []:
                if parse and isinstance(call["function"]["arguments"], str):
                    call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        yield changed


def check(folder, tokenizer, request):
    failures = []
    for spelling in plain_spellings(request):
        try:
            expected = apply(tokenizer, spelling)
        except Exception as failure:
            failures.append(failure)
            if any(message["content"] is None for message in request["messages"]):
                # transformers drops null content, so it has no word on the adapted prompt.
                assert "Weather?" in prompt(folder, request)
                return
        else:
            assert prompt(folder, request) == expected
            return
    message = error(folder, request)
    if type(failures[-1]).__name__ == "TemplateError":  # from raise_exception
        assert str(failures[-1]) in message


def template_files():
    shared = [*MODELS.glob("*/*.jinja")]
    shared += [p for p in MODELS.glob(f"*/{CONFIG}") if b'"chat_template"' in p.read_bytes()]
    absent = pytest.param(None, marks=pytest.mark.skip(reason=how_to_supply(MODELS)))
    paths = sorted([*OWN.glob("*.jinja"), *shared])
    return [pytest.param(p, id=f"{p.parent.name}/{p.name}") for p in paths] + [absent] * (
        not shared
    )


@pytest.fixture
def lists_may_change(monkeypatch):
    """Templates from GGUF files call `append` and `pop`, which transformers' sandbox forbids."""
    monkeypatch.setattr(jinja2.sandbox, "modifies_known_mutable", lambda *_: False)


@pytest.mark.usefixtures("lists_may_change")
@pytest.mark.parametrize("path", template_files())
def test_prompts_equal_transformers(tmp_path, path):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(write_model(tmp_path, files_of(path)))
    for name, request in REQUESTS.items():
        print(name)
        check(tmp_path, tokenizer, request)


@pytest.mark.usefixtures("lists_may_change")
def test_a_namespace_s_list_is_a_queue(tmp_path):
    template = (
        "{% set ns = namespace(ids=[1]) %}{% for n in range(2, 7) %}{{ ns.ids.append(n) }}"
        "{% endfor %}{{ ns.ids.pop(0), ns.ids.pop(), ns.ids.pop(1), ns.ids.pop(-2), ns.ids }}"
    )
    write_model(tmp_path, {"chat_template.jinja": template})
    check(tmp_path, PreTrainedTokenizerFast.from_pretrained(tmp_path), {"messages": [HELLO]})


def test_a_long_conversation(tmp_path):
    write_model(tmp_path, files_of(OWN / "gathering.jinja"))
    turns = [say(("user", "assistant")[i % 2], f"{i} é " * 80) for i in range(2001)]
    check(tmp_path, PreTrainedTokenizerFast.from_pretrained(tmp_path), {"messages": turns})


SHOW = "{{ bos_token }}|{{ eos_token }}|{{ image_token }}|{{ tools is none }}\n"
NAMED = [{"name": name, "template": name + SHOW} for name in ("rag", "tool_use", "default")]
LAYOUTS = {
    "config": {CONFIG: {"chat_template": SHOW, "image_token": "<i>", **TOKENS}},
    "file before config": {CONFIG: {"chat_template": "old"}, "chat_template.jinja": SHOW},
    "config before processor": {
        CONFIG: {"chat_template": SHOW},
        "chat_template.json": {"chat_template": "other"},
    },
    "named": {CONFIG: {"chat_template": NAMED}},
    "named files": {
        CONFIG: TOKENS,
        "chat_template.jinja": SHOW,
        "additional_chat_templates/tool_use.jinja": "tools",
    },
    "token objects": {
        CONFIG: {
            "chat_template": SHOW,
            "bos_token": None,
            "eos_token": {"__type": "AddedToken", "content": "<end>"},
        }
    },
    "token map": {
        CONFIG: {"chat_template": SHOW, **TOKENS},
        "special_tokens_map.json": {"bos_token": {"content": "<map>"}},
    },
    "outdated token map": {
        CONFIG: {"chat_template": SHOW, "added_tokens_decoder": {}, **TOKENS},
        "special_tokens_map.json": {"bos_token": "<map>"},
    },
    "CRLF": {CONFIG: TOKENS, "chat_template.jinja": "{% if true %}\r\na\r\n{% endif %}b\r\n"},
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_files_rank_as_in_transformers(tmp_path, files):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(write_model(tmp_path, files))
    for request in REQUESTS["one message"], REQUESTS["tools"]:
        assert prompt(tmp_path, request) == apply(tokenizer, request)


@pytest.mark.parametrize(
    "files",
    [
        {"chat_template.json": {"chat_template": "{{ eos_token }}"}, CONFIG: TOKENS},
        {"chat_template.jinja": "\ufeff{{ eos_token }}", CONFIG: "\ufeff" + json.dumps(TOKENS)},
    ],
)
def test_files_that_tokenizers_cannot_read(tmp_path, files):
    assert prompt(write_model(tmp_path, files), {"messages": [HELLO]}) == "</s>"


def test_a_template_of_the_user_s(tmp_path):
    write_model(
        tmp_path,
        {
            "chat_template.jinja": "{% if %}",
            CONFIG: TOKENS,
            "own.jinja": "{{ eos_token }}",
            "empty.jinja": "",
        },
    )

    def run_with(name):
        return run(tmp_path, {"messages": [HELLO]}, "--chat-template", tmp_path / name)

    assert run_with("own.jinja").stdout == b"</s>"
    for name in "empty.jinja", "absent.jinja", "chat_template.jinja":
        result = run_with(name)
        assert result.returncode == 1 and name.encode() in result.stderr


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({CONFIG: TOKENS}, "no chat template"),
        ({CONFIG: {"chat_template": None}}, "no chat template"),
        ({CONFIG: {"chat_template": 3}}, "must be a string"),
        ({CONFIG: "{"}, "not valid JSON"),
        ({"chat_template.jinja": "a\n{% if %}"}, "chat_template.jinja: line 2"),
        ({"chat_template.jinja": "{{ messages | groupby('role') }}"}, "'groupby'"),
    ],
)
def test_bad_models_are_named(tmp_path, files, words):
    assert words in error(write_model(tmp_path, files), {"messages": [HELLO]})


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ 'null' if m.content is none else '>' + m.content }}", "null"),
        ("{{ '>' + m.content }}", ">"),
        ("{{ '>' + m.content + m.tool_calls[0].function.arguments.tags[0] }}", ">é"),
    ],
)
def test_null_content_is_adapted(tmp_path, template, expected):
    write_model(tmp_path, {"chat_template.jinja": "{% set m = messages[1] %}" + template})
    assert prompt(tmp_path, {"messages": tool_round(None, json.dumps)}) == expected


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({}, "'messages'"),
        ({"messages": []}, "'messages'"),
        ({"messages": "Hello"}, "'messages'"),
        ({"messages": [HELLO, "Hello"]}, "messages[1]"),
        ({"messages": [{"content": "Hello"}]}, "'role'"),
        ({"messages": [say("user", 3)]}, "messages[0].content"),
        ({"messages": [say("user", ["Hello"])]}, "content[0]"),
        ({"messages": [say("user", [*parts("See"), IMAGE])]}, "not images"),
        ({"messages": [say("assistant", "", tool_calls={})]}, "tool_calls"),
        ({"messages": [say("assistant", "", tool_calls=[{}])]}, "tool_calls[0]"),
        ({"messages": tool_round("", lambda _: '{"cut')}, "'arguments' of messages[1]"),
        ({"messages": [HELLO], "tools": TOOLS[0]}, "'tools'"),
        ({"messages": [HELLO], "chat_template_kwargs": []}, "'chat_template_kwargs'"),
        ({"messages": [HELLO], "add_generation_prompt": "yes"}, "'add_generation_prompt'"),
        ({**REQUESTS["continued"], "add_generation_prompt": True}, "only one"),
    ],
)
def test_bad_requests_are_named(tmp_path, request_, words):
    assert words in error(write_model(tmp_path, files_of(OWN / "strict.jinja")), request_)
