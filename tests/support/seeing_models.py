"""The models of tests/fixtures/images, which tools/make_image_fixtures.py writes."""

import json

import numpy as np
from pictures import CONVERSATIONS, message
from program import FIXTURES
from serving import CHAT

MODELS = FIXTURES / "images"
QWEN3_5, QWEN4 = MODELS / "qwen3_5_moe", MODELS / "qwen4_moe"
EXPECTED = json.loads((MODELS / "expected.json").read_text())
GREEDY = {"temperature": 0, "ignore_eos": True}
F32 = ("--precision", "f32")
# An mmproj file does not keep the fixtures' own limit.
AS_CONFIGURED = ("--image-tokens", 96)


def ask(server, *messages, tokens=20):
    """The usage, and the likeliest log-probabilities at each of the reply's tokens."""
    body = {"messages": messages, "max_tokens": tokens, "logprobs": True, "top_logprobs": 3}
    reply = server.json(CHAT, body | GREEDY)
    steps = reply["choices"][0]["logprobs"]["content"]
    return reply["usage"], [[top["logprob"] for top in step["top_logprobs"]] for step in steps]


def assert_as_transformers(server, model=QWEN3_5, names=CONVERSATIONS):
    for name in names:
        expected = EXPECTED[model.name][name]
        usage, logprobs = ask(server, message(*CONVERSATIONS[name]))
        assert usage["prompt_tokens"] == len(expected["prompt"])
        assert np.abs(np.array(logprobs) - expected["logprobs"]).max() < 0.01, name
