"""How a model samples, and where it stops, when its files do not say it all."""

import json

import gguf
import pytest
from gguf_edit import with_metadata
from program import SHARED, error_line, how_to_supply
from serving import serving
from tiny_models import Tiny, edit_json

QWEN3 = Tiny("gguf_qwen3_f32")


def sampling(cli, model, *options):
    used = cli.generate(model, [5], 1, *options)["sampling"]
    return tuple(used[key] for key in ("temperature", "top_k", "top_p", "min_p"))


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("gguf_qwen3_moe_fused", "Qwen3-30B-A3B"),
        ("gguf_deepseek_v3_q4_0", "DeepSeek-R1"),
        ("gguf_qwen3_5_moe_q4_0", "Qwen3.5-35B-A3B-MLX-8bit"),
    ],
)
def test_a_gguf_file_samples_as_its_family_publishes(cli, name, published):
    path = SHARED / "reference/models" / published / "generation_config.json"
    if not path.exists():
        pytest.skip(how_to_supply(path))
    config = json.loads(path.read_text())
    expected = config["temperature"], config.get("top_k", 0), config["top_p"], 0
    assert sampling(cli, Tiny(name).path) == expected


def test_the_file_and_the_options_come_before_the_family(cli, tmp_path):
    cli.output("pack", QWEN3.path, "-o", tmp_path / "packed")
    assert sampling(cli, tmp_path / "packed", "--top-p", 0.5) == (0.6, 20, 0.5, 0)
    for changes, expected in ({"temp": 0.25}, (0.25, 0, 1, 0)), ({"top_k": 7}, (0.6, 7, 0.95, 0)):
        changes = {f"general.sampling.{key}": value for key, value in changes.items()}
        assert sampling(cli, with_metadata(QWEN3.path, tmp_path / "m.gguf", changes)) == expected
    assert sampling(cli, Tiny("gguf_olmoe_iq4_nl").path) == (0.8, 40, 0.95, 0.05)
    assert sampling(cli, Tiny("qwen3").path) == (0, 0, 1, 0)


def test_the_sampling_that_is_shown_repeats_the_reply(cli):
    call = ("run", QWEN3.path, "-p", "Hi", "-n", 30, "--ignore-eos")
    first = cli.call(*call)
    shown = first.stderr.decode().partition("sampling with ")[2].splitlines()[0].split()
    assert shown[:-1] == ["--temperature", "0.6", "--top-k", "20", "--top-p", "0.95", "--seed"]
    assert cli.output(*call, *shown) == first.stdout
    assert "sampling with --temperature 0.6" in error_line(cli.call("chat", QWEN3.path).stderr)


def stops(cli, model):
    """Those of the first six tokens that end a reply, found by forcing each."""
    with serving(cli, model) as server:

        def ends(token):
            body = {"prompt": [9], "max_tokens": 2, "temperature": 0, "logit_bias": {token: 100}}
            return server.json("/v1/completions", body)["choices"][0]["finish_reason"] == "stop"

        return [token for token in range(6) if ends(token)]


def gguf_with(tmp_path, spellings, reply="", **keys):
    """Tokens 0 to 2 are control tokens, and only 2 is listed as an end."""
    tokens = gguf.GGUFReader(QWEN3.path).fields["tokenizer.ggml.tokens"].contents()
    turn = "{% if m.role == 'user' %}<|user|>{{ m.content }}{% else %}{{ m.content }}" + reply
    changes = {
        "tokenizer.ggml.tokens": spellings + tokens[len(spellings) :],
        "tokenizer.chat_template": "{% for m in messages %}" + turn + "{% endif %}{% endfor %}",
    } | {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return with_metadata(QWEN3.path, tmp_path / "model.gguf", changes)


def test_the_end_of_text_and_ollamas_list_end_a_reply(cli, tmp_path):
    model = gguf_with(tmp_path, ["<|endoftext|>"], eos_token_ids=[4, 5])
    assert stops(cli, model) == [0, 2, 4, 5]


@pytest.mark.parametrize(
    ("second", "reply", "expected"),
    [
        ("<|b|>", "<|a|>\n<|b|>", [0, 2]),
        ("<|b|>", "<|a|><|b|>", [1, 2]),  # the end of a part, then of the turn
        ("<|b|>", "<|a|><|b|>\n", [1, 2]),
        ("<|b|>", "<|a|>answer<|b|>", [1, 2]),
        ("<|b|>", "<|a|><|b|>assistant", [0, 2]),  # the next turn is always opened
        ("<|user|>", "", [1, 2]),  # only the next turn ends a reply
        ("<|b|>", "{{ raise_exception('no') }}", [2]),
    ],
)
def test_the_templates_end_of_turn_ends_a_reply(cli, tmp_path, second, reply, expected):
    assert stops(cli, gguf_with(tmp_path, ["<|a|>", second], reply)) == expected


def test_a_generation_config_has_the_last_word_on_the_end_of_text(cli, tmp_path):
    model = Tiny("qwen3").copy(tmp_path)
    for name in "config.json", "generation_config.json":
        edit_json(model / name, eos_token_id=2)
    assert stops(cli, model) == [2]
    (model / "generation_config.json").unlink()
    assert stops(cli, model) == [0, 2]
