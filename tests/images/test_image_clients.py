"""Images arrive through every API and command, and within the budget."""

import json

import numpy as np
import pytest
from pictures import CONVERSATIONS, data_url, encoded, message, picture, png
from program import FIXTURES, SANITIZED, Program
from seeing_models import EXPECTED, F32, QWEN3_5
from serving import CHAT, GENERATE, MESSAGES, OLLAMA_CHAT, RESPONSES, serving, simple, user

SIZE, QUESTION = CONVERSATIONS["enlarged"]
FILE, OTHER = png(picture(*SIZE)), png(picture(*SIZE, seed=1))
GREEDY = ("--temperature", 0, "--ignore-eos", "--max-tokens", 20, *F32)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(Program(tmp_path_factory.mktemp("home")), QWEN3_5, *F32) as running:
        yield running


def anthropic_image(file):
    return {"type": "image", "source": {"type": "base64", "data": encoded(file)}}


def responses_image(file):
    return {"type": "input_image", "image_url": data_url(file)}


def from_the_user(file):
    text = {"type": "text", "text": QUESTION}
    return {
        CHAT: {"messages": [message(file, QUESTION)]},
        MESSAGES: {"messages": [user([anthropic_image(file), text])]},
        RESPONSES: {"input": [user([responses_image(file), text])]},
        OLLAMA_CHAT: {"messages": [user(QUESTION) | {"images": [encoded(file)]}]},
        GENERATE: {"prompt": QUESTION, "images": [encoded(file)]},
    }


def from_a_tool(file):
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": {}}}
    start = [user("go"), {"role": "assistant", "tool_calls": [call]}]
    use = {"type": "tool_use", "id": "1", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [anthropic_image(file)]}
    items = [
        {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": [responses_image(file)]},
    ]
    return {
        CHAT: {"messages": [*start, message(file) | {"role": "tool", "tool_call_id": "1"}]},
        MESSAGES: {"messages": [start[0], {"role": "assistant", "content": [use]}, user([result])]},
        RESPONSES: {"input": [start[0], *items]},
        OLLAMA_CHAT: {"messages": [*start, {"role": "tool", "images": [encoded(file)]}]},
    }


@pytest.mark.parametrize("bodies", [from_the_user, from_a_tool])
def test_every_api_shows_the_model_the_same(server, bodies):
    def replies(file):
        return {server.text(to, simple(to, tokens=20) | body) for to, body in bodies(file).items()}

    first, second = replies(FILE), replies(OTHER)
    assert len(first) == len(second) == 1 and first != second


def test_tokens_are_counted_without_running(server):
    counted = server.json(MESSAGES + "/count_tokens", from_the_user(FILE)[MESSAGES])
    assert counted["input_tokens"] == len(EXPECTED[QWEN3_5.name]["enlarged"]["prompt"])


def test_a_body_may_pass_the_limit_on_text_with_images_alone(server):
    noise = png(np.random.default_rng(0).integers(0, 256, (1100, 1100, 3), np.uint8))
    body = simple(CHAT, tokens=1) | {"messages": [message(noise)]}
    assert len(json.dumps(body)) > 4 << 20
    assert server.json(CHAT, body)["usage"]["prompt_tokens"] > 64
    assert "--max-body" in server.refusal(413, CHAT, simple(CHAT, "a b " * (1 << 20) + "c"))


def test_run_and_chat_take_files(cli, tmp_path):
    path, saved = tmp_path / "a picture.png", tmp_path / "chat.json"
    path.write_bytes(FILE)
    reply = cli.json("run", QWEN3_5, QUESTION, "--image", path, *GREEDY)
    assert reply["ids"] == EXPECTED[QWEN3_5.name]["enlarged"]["greedy"]
    script = f"/image '{path}' \n{QUESTION}\nand now\n/save {saved}\n/load {saved}\n/retry\n"
    result = cli.call("chat", QWEN3_5, *GREEDY, "--verbose", stdin=script.encode())
    assert result.returncode == 0 and result.stderr.count(b"for images") == 1, result.stderr
    first, answer, second, _ = json.loads(saved.read_text())["messages"]
    assert first["content"][0]["image_url"]["url"].endswith(encoded(FILE))
    assert answer["content"].strip() == reply["text"].strip() and second == user("and now")


def test_a_family_without_a_tower_refuses_an_image(cli, tmp_path):
    (tmp_path / "a.png").write_bytes(FILE)
    assert "text only" in cli.failure(
        "run", FIXTURES / "llama", "hi", "--image", tmp_path / "a.png"
    )


def test_the_cap_on_tokens_holds_for_any_shape(cli, tmp_path):
    (tmp_path / "a.png").write_bytes(png(picture(1990, 10)))
    options = ("--image", tmp_path / "a.png", "--image-tokens", 9, "--max-tokens", 1)
    assert (
        cli.json("run", QWEN3_5, "--raw", "<|image_pad|>", *options)["stats"]["prompt_tokens"] == 9
    )


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's memory is no part of a budget")
def test_a_photo_is_decoded_within_the_budget_or_refused(cli, tmp_path):
    (tmp_path / "photo.png").write_bytes(png(np.zeros((3000, 4000, 3), np.uint8)))
    call = ("run", QWEN3_5, "hi", "--image", tmp_path / "photo.png", "-n", 1, "--device", "cpu")
    assert cli.json(*call, "--memory", "80M")["stats"]["peak_memory_bytes"] <= 80 << 20
    assert "raise --memory" in cli.failure(*call, "--memory", "40M")


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's memory is no part of a budget")
def test_a_file_larger_than_the_budget_is_refused_unread(cli, tmp_path):
    """Had it been read, the error would be that it is no image."""
    with (tmp_path / "photo.png").open("wb") as file:
        file.truncate(45 << 20)
    call = ("run", QWEN3_5, "hi", "--image", tmp_path / "photo.png", "--device", "cpu")
    assert "raise --memory" in cli.failure(*call, "--memory", "40M")
