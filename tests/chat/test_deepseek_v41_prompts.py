"""The built-in prompt format of DeepSeek V4.1."""

import json

import pytest
from conversations import HELLO, parts, say
from program import SHARED, needs_third_party
from test_chat_prompts import IMAGE, error, prompt, write_model

OFFICIAL = SHARED / "reference/deepseek-v41/real/encoding"
BEGIN, END = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
EFFORT = "<｜System｜>Reasoning Effort: {} (range 1-100, the higher the value, the more thorough"


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path, {"config.json": {"model_type": "deepseek_v41"}})


@needs_third_party(OFFICIAL)
@pytest.mark.parametrize("number", [1, 2, 3])
def test_official_cases(model, number):
    case = json.loads((OFFICIAL / f"test_input_{number}.json").read_bytes())
    expected = (OFFICIAL / f"test_output_{number}.txt").read_bytes().decode()
    # A bare list is for DeepSeek's encoder in its chat mode.
    request = {"messages": case, "thinking_mode": "chat"} if isinstance(case, list) else case
    assert prompt(model, request) == expected


# The expected texts here and below are those of DeepSeek's deepseek-recipe 0.2.0.
def test_parts_are_paragraphs(model):
    request = {"messages": [say("user", parts("One", "two"))], "reasoning_effort": "none"}
    assert prompt(model, request) == f"{BEGIN}<｜User｜>One\n\ntwo<｜Assistant｜></think>"


@pytest.mark.parametrize(
    ("wanted", "shown"),
    [
        ({"type": "json_object"}, '{"type": "json_object"}'),
        (
            {"type": "json_schema", "json_schema": {"schema": {"type": "object"}}},
            '{"type": "object"}',
        ),
    ],
)
def test_a_response_format_is_described(model, wanted, shown):
    request = {
        "messages": [say("user", "A")],
        "reasoning_effort": "none",
        "response_format": wanted,
    }
    assert prompt(model, request) == (
        f"{BEGIN}<｜System｜>\n\n## Response Format:\n\nYou MUST strictly adhere to the following "
        f"schema to reply:\n{shown}<｜User｜>A<｜Assistant｜></think>"
    )


@pytest.mark.parametrize(
    ("options", "effort"),
    [
        ({}, 75),
        ({"thinking_mode": "thinking"}, 75),
        ({"reasoning_effort": "minimal"}, 50),
        ({"reasoning_effort": "medium"}, 75),
        ({"reasoning_effort": "xhigh"}, 75),
        ({"chat_template_kwargs": {"enable_thinking": True}}, 75),
        ({"chat_template_kwargs": {"thinking": True, "reasoning_effort": "max"}}, 100),
        ({"reasoning_effort": "low"}, 50),
        ({"reasoning_effort": 7}, 7),
    ],
)
def test_thinking_drops_earlier_reasoning(model, options, effort):
    messages = [say("user", "A"), say("assistant", "B", reasoning_content="R"), say("user", "C")]
    assert prompt(model, {"messages": messages, **options}) == (
        f"{BEGIN}{EFFORT.format(effort)} the reasoning)\n\n"
        f"<｜User｜>A<｜Assistant｜></think>B{END}<｜User｜>C<｜Assistant｜><think>"
    )


def test_results_follow_the_order_of_calls_and_share_a_turn(model):
    arguments = json.dumps({"n": [1, True], "s": 'a "b"'})
    calls = [{"id": key, "function": {"name": "f", "arguments": arguments}} for key in "abc"]
    results = [say("tool", key.upper(), tool_call_id=key) for key in "cab"]
    text = prompt(
        model, {"messages": [HELLO, say("assistant", None, tool_calls=calls), *results, HELLO]}
    )
    assert '<｜DSML｜ parameter name="n" string="false">[1, true]</｜DSML｜ parameter>\n' in text
    assert '<｜DSML｜ parameter name="s" string="true">a "b"</｜DSML｜ parameter>\n' in text
    joined = "".join(f"<tool_result>{key}</tool_result>\n\n" for key in "ABC")
    assert text.endswith(f"{END}<｜User｜>{joined}{HELLO['content']}<｜Assistant｜><think>")


def test_refusals(model):
    assert "not images" in error(model, {"messages": [say("user", [IMAGE])]})
    assert "from 1 to 100" in error(model, {"messages": [HELLO], "reasoning_effort": 101})


def test_a_checkpoint_s_own_template_wins(model):
    assert (
        prompt(write_model(model, {"chat_template.jinja": "own"}), {"messages": [HELLO]}) == "own"
    )
