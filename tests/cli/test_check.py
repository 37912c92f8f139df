"""`moestream check` tells a model that makes sense of text from one that does not."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensor_files
from program import ROOT, error_line
from scripted_model import scripted_model
from tokenizers import Tokenizer

DEMO = ROOT / "models/demo"
HUB_CACHE = Path.home() / ".cache/huggingface/hub"
PARTS = re.compile(r"(A public library)(.*help\.)(.*this list:)(.*book\.)(.*again:)(.*)")


def check(cli, model):
    result = cli.call("check", model, "--json")
    found = json.loads(result.stdout)
    print(model, found["prose"], found["repeat"])  # shown by pytest -s
    assert result.returncode == (0 if found["passed"] else 1)
    return found, result.stderr


def test_the_figures_are_bits_per_byte_of_the_better_reading(cli):
    found, _ = check(cli, DEMO)
    tokenizer = Tokenizer.from_file(str(DEMO / "tokenizer.json"))
    source = (ROOT / "src/api/check.c").read_text()
    question = re.sub(r'"\s+"', "", re.search(r"Say in plain.*?twice\.", source, re.S)[0])
    request = {
        "messages": [
            {"role": "user", "content": question},
            {"role": "assistant", "content": found["text"]},
        ],
        "continue_final_message": True,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    reply = cli.output("template", DEMO, "--request", "-", stdin=json.dumps(request).encode())

    def figures(text):
        tokens, parts = tokenizer.encode(text), PARTS.search(text)
        logits = cli.logits(DEMO, tokens.ids)[:-1].astype(float)
        nats = np.logaddexp.reduce(logits, axis=1) - logits[range(len(logits)), tokens.ids[1:]]
        ends = np.array(tokens.offsets)[1:, 1]
        spans = parts.span(2), parts.span(6)
        return [nats[(a < ends) & (ends <= b)].sum() / np.log(2) / (b - a) for a, b in spans]

    best = min(figures(found["text"]), figures(reply.decode()), key=sum)
    assert [found[part]["bits_per_byte"] for part in ("prose", "repeat")] == pytest.approx(best)


def test_the_verdict_needs_both_the_prose_and_the_repeat(cli, tmp_path):
    """On models that know the text by heart, with a tokenizer of a few huge tokens."""
    found, stderr = check(cli, scripted_model(tmp_path / "ignorant", ["Hello"]))
    assert "plain English surprises it" in error_line(stderr)
    pieces = PARTS.match(found["text"]).groups()[:-1]
    _, stderr = check(cli, scripted_model(tmp_path / "forgetful", pieces))
    assert "loses the order of words" in error_line(stderr)
    sound = scripted_model(tmp_path / "sound", pieces, then=3)
    assert b"makes sense of the text" in cli.output("check", sound)


def pair_neighbours(name, tensor, head_dim):
    if not re.search(r"[qk]_proj", name):
        return tensor
    halves = np.frombuffer(tensor.data, np.uint16).reshape(-1, 2, head_dim // 2, tensor.shape[1])
    return tensor._replace(data=halves.swapaxes(1, 2).tobytes())


def shift_norm(name, tensor, _):
    if "norm" not in name:
        return tensor
    shifted = (np.frombuffer(tensor.data, np.uint16).astype("<u4") << 16).view("<f4") + 1
    return tensor._replace(data=shifted.view("<u2")[1::2].tobytes())


@pytest.mark.real_weights
@pytest.mark.parametrize("damage", [None, pair_neighbours, shift_norm])
@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M", "ibm-granite/granite-3.1-1b-a400m-instruct"]
)
def test_real_weights(cli, tmp_path, name, damage):
    found = HUB_CACHE.glob(f"models--{name.replace('/', '--')}/snapshots/*/model.safetensors")
    if not (weights := next(found, None)):
        pytest.skip(f"{name} is not in the Hugging Face cache; `moestream check {name}` fetches it")
    if not damage:
        assert check(cli, weights.parent)[0]["passed"]
        return
    for path in weights.parent.glob("*.json"):
        (tmp_path / path.name).symlink_to(path)
    config = json.loads((tmp_path / "config.json").read_text())
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    tensors = {n: damage(n, t, head_dim) for n, t in tensor_files.read(weights).items()}
    tensor_files.write(tmp_path / weights.name, tensors)
    try:
        assert not check(cli, tmp_path)[0]["passed"]
    finally:
        (tmp_path / weights.name).unlink()
