"""Each family's real template, with a scripted model that replies as the family's models do."""

import json

import pytest
from dialects import APIS, reading, readings, request
from program import SHARED, Program, needs_third_party
from scripted_model import scripted_model
from serving import CHAT, serving

MODELS = SHARED / "reference/models"
PROPERTIES = {"city": {"type": "string", "enum": ["Oslo"]}, "days": {"type": "integer", "const": 3}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}
TOOL = {
    "name": "w",
    "description": "Weather",
    "parameters": SCHEMA | {"additionalProperties": False},
}
ARGUMENTS = {"city": "Oslo", "days": 3}
JSON = json.dumps(ARGUMENTS)


def tags(form, between="", types=("", "")):
    return between.join(
        form.format(*pair, kind) for pair, kind in zip(ARGUMENTS.items(), types, strict=True)
    )


XML = "<tool_call>\n<function=w>\n{}</function>\n</tool_call>".format(
    tags("<parameter={}>\n{}\n</parameter>\n")
)
HERMES = f'<tool_call>\n{{"name": "w", "arguments": {JSON}}}\n</tool_call>'
DSML = '\n\n<｜DSML｜{0}>\n<｜DSML｜invoke name="w">\n{1}</｜DSML｜invoke>\n</｜DSML｜{0}>'
DSML_TAGS = tags(
    '<｜DSML｜parameter name="{0}" string="{2}">{1}</｜DSML｜parameter>\n', types=("true", "false")
)
GLM_TAGS = "<arg_key>{}</arg_key><arg_value>{}</arg_value>"
HY_TAGS = GLM_TAGS.replace("><", ">\n<").replace(">", ":opensource>") + "\n"
K3_TAGS = '<|open|>argument key="{0}" type="{2}"<|sep|>{1}<|close|>argument<|sep|>'
KIMI = (
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.w:0<|tool_call_argument_begin|>"
    f"{JSON}<|tool_call_end|><|tool_calls_section_end|>"
)

# What comes before the reasoning, between it and the text, and after the text. None: no reasoning.
FAMILIES = {
    "Qwen3.8-Flash-Next": ("", "\n</think>\n\n", "\n\n" + XML),
    "Nemotron-3-Nano-30B-A3B-BF16": ("", "\n</think>\n", f"\n{XML}\n"),
    "granite-4.0": (None, "", "\n" + HERMES),
    "GLM-4.6": (
        "\n<think>",
        "</think>\n",
        "\n<tool_call>w\n" + tags(GLM_TAGS.replace("><", ">\n<") + "\n") + "</tool_call>",
    ),
    "GLM-4.7-Flash": ("", "</think>", f"<tool_call>w{tags(GLM_TAGS)}</tool_call>"),
    "Kimi-K2-Instruct": (None, "", KIMI),
    "Kimi-K2-Thinking": ("<think>", "</think>", KIMI),
    "Kimi-K3": (
        "",
        "<|close|>think<|sep|><|open|>response<|sep|>",
        '<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="w" index="1"<|sep|>'
        + tags(K3_TAGS, types=("string", "number"))
        + "<|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>",
    ),
    "MiniMax-M2": (
        "",
        "\n</think>\n\n",
        '\n<minimax:tool_call>\n<invoke name="w">\n'
        + tags('<parameter name="{}">{}</parameter>\n')
        + "</invoke>\n</minimax:tool_call>",
    ),
    "Hy3": (
        "",
        "</think:opensource>",
        "<tool_calls:opensource>\n<tool_call:opensource>w<tool_sep:opensource>\n"
        f"{tags(HY_TAGS)}</tool_call:opensource>\n</tool_calls:opensource>",
    ),
    "gpt-oss-20b": (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>commentary<|message|>",
        "<|end|><|start|>assistant<|channel|>commentary to=functions.w <|constrain|>json"
        f"<|message|>{JSON}",
    ),
    "gemma-4-26B-A4B": (
        "<|channel>thought\n",
        "\n<channel|>",
        '<|tool_call>call:w{city:<|"|>Oslo<|"|>,days:3}<tool_call|>',
    ),
    "Inkling-2-Mini": (
        "<|message_model|><|content_thinking|>",
        "<|end_message|><|message_model|><|content_text|>",
        "<|end_message|><|message_model|>w<|content_invoke_tool_json|>"
        '{"name":"w","args":{"city":"Oslo","days":3}}<|end_message|>',
    ),
    "DeepSeek-V3.2": ("", "</think>", DSML.format("function_calls", DSML_TAGS)),
    "DeepSeek-V4-Flash": ("", "</think>", DSML.format("tool_calls", DSML_TAGS)),
}
# Like Mixtral's, this one knows neither tools nor system messages, and wants turns to alternate.
PLAIN = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('Roles must alternate') }}{% elif m.role == 'user' %}[INST] "
    "{{ m.content }} [/INST]{% else %}{{ m.content + eos_token }}{% endif %}{% endfor %}"
)


def check_family(tmp_path, template, marks):
    opening, closing, call = marks
    reasoning = "" if opening is None else "Hmm, rain?"
    pieces = [f"{opening}{reasoning}"] * bool(reasoning) + [closing + "Let me look.", call]
    model = scripted_model(tmp_path, pieces, template=template)
    with serving(Program(tmp_path), model, "--thinking", "on", "--ctx", 8192) as server:
        for found in readings(server, [TOOL]):
            assert found == (reasoning, "Let me look.", [("w", ARGUMENTS)])
        for route in APIS:
            body = request(route, [TOOL], "w", enable_thinking=False, stream=route == CHAT)
            assert reading(server, route, body)[1:] == ("", [("w", ARGUMENTS)])

        assert reading(server, CHAT, request(CHAT, [TOOL | {"strict": True}]))[2] == [
            ("w", ARGUMENTS)
        ]
        wanted = {"type": "json_schema", "json_schema": {"schema": TOOL["parameters"]}}
        body = request(CHAT, response_format=wanted, enable_thinking=False)
        assert json.loads(reading(server, CHAT, body)[1]) == ARGUMENTS

        # The next turn runs only what is new, although the client drops the reasoning.
        body = request(CHAT, [TOOL])
        first = server.json(CHAT, body)
        message = first["choices"][0]["message"] | {"reasoning_content": None}
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Dry"}
        body["messages"] += [message, result]
        usage = server.json(CHAT, body)["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] >= first["usage"]["total_tokens"] - 1

        # Nothing in a history is refused: calls in parallel, without ids or arguments, or answers.
        calls = [{"function": {"name": "w", "arguments": text}} for text in (JSON, '{"ci', None)]
        called = {
            "role": "assistant",
            "content": "So",
            "reasoning_content": "R",
            "tool_calls": calls,
        }
        body["messages"] = [result, called, result, result, called, *body["messages"][:1] * 2]
        body["tools"].append({"type": "function", "function": {"name": "bare"}})
        assert reading(server, CHAT, body)[2] == [("w", ARGUMENTS)]


@needs_third_party(MODELS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_real_template(tmp_path, family):
    template = (MODELS / family / "chat_template.jinja").read_text(encoding="utf-8")
    check_family(tmp_path, template, FAMILIES[family])


def test_a_template_that_shows_only_a_call_s_id(tmp_path):
    """As Moonshot's own do."""
    template = (
        "{{ tools | tojson }}{% for m in messages %}"
        "<|im_start|>{{ m.role }}:{{ m.tool_call_id }}{{ m.content }}"
        "{% if m.tool_calls %}<|tool_calls_section_begin|>{% for c in m.tool_calls %}"
        "<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>"
        "{{ c.function.arguments | tojson }}<|tool_call_end|>{% endfor %}"
        "<|tool_calls_section_end|>{% endif %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
    )
    check_family(tmp_path, template, (None, "", KIMI))


def test_a_template_without_tools(tmp_path):
    check_family(tmp_path, PLAIN, (None, "", "\n" + HERMES))
