"""What a model's files say about decoding is done as transformers does it, or refused by name."""

import json

import pytest
from gguf_edit import with_metadata
from program import FIXTURES, id_list
from stores import add_to_ollama
from tiny_models import Tiny, edit_json

RECORDED = json.loads((FIXTURES / "logits_processors.json").read_text())
TINY, PROMPT, GGUF = Tiny(RECORDED["model"]), RECORDED["prompt"], Tiny("gguf_qwen3_f32")
GREEDY = ("--temperature", 0, "--precision", "f32")


def configured(tmp_path, **settings):
    edit_json((model := TINY.copy(tmp_path)) / "generation_config.json", **settings)
    return model


@pytest.mark.parametrize("record", RECORDED["records"], ids=lambda r: "-".join(r["config"]))
def test_logits_processors_equal_transformers(cli, tmp_path, record):
    model = configured(tmp_path, **record["config"])
    reply = cli.generate(model, PROMPT, 24, *GREEDY, "--draft", "lookup", "--draft-tokens", 3)
    assert reply["ids"] == record["ids"]


def test_stop_strings(cli, tmp_path):
    hot = ("--temperature", 2, "--seed", 1)
    text = cli.generate(TINY.path, PROMPT, 24, *hot)["text"]
    stop = next(c for c in text[2:] if c.isascii() and c.isalnum())
    reply = cli.generate(configured(tmp_path, stop_strings=stop), PROMPT, 24, *hot)
    assert reply["text"] == text[: text.index(stop)]


@pytest.mark.parametrize(
    "settings",
    [{"suppress_tokens": 5}, {"bad_words_ids": [[]]}, {"sequence_bias": [[[10**6], 1]]}],
    ids=str,
)
def test_a_processor_of_the_wrong_form_is_named(cli, tmp_path, settings):
    line = cli.failure("run", configured(tmp_path, **settings), "--ids", id_list(PROMPT))
    assert f"{[*settings][0]} in" in line and "generation_config.json" in line


@pytest.mark.parametrize("settings", [{"num_beams": 4}, {"typical_p": 0.9, "do_sample": True}])
def test_another_way_to_decode_is_named_and_the_remedy_works(cli, tmp_path, settings):
    call = ("run", configured(tmp_path, **settings), "--ids", "5", "-n", 1)
    assert f"decodes with {[*settings][0]}" in cli.failure(*call)
    cli.output(*call, "--temperature", 0.5)


def test_keys_that_change_nothing_are_taken(cli, tmp_path):
    idle = {"num_beams": 1, "typical_p": 0.5, "suppress_tokens": [], "token_healing": False}
    model = configured(tmp_path, **idle, min_length=0, forced_bos_token_id=None)
    assert cli.generate(model, PROMPT, 24, *GREEDY)["ids"] == RECORDED["records"][0]["ids"]


def test_a_gguf_file_suppresses_tokens(cli, tmp_path):
    changes = {"tokenizer.ggml.suppress_tokens": GGUF.greedy[:1]}
    model = with_metadata(GGUF.path, tmp_path / "model.gguf", changes)
    second_best = GGUF.logits[-1].argsort()[-2]
    assert cli.generate(model, GGUF.ids, 1, *GREEDY)["ids"] == [second_best]


@pytest.mark.parametrize(("last", "penalty", "window"), [(32, 1.5, 32), (0, 1, 0), (-1, 1.5, 0)])
def test_a_modelfile_and_a_gguf_file_set_the_penalty_window(cli, tmp_path, last, penalty, window):
    cli.env["OLLAMA_MODELS"] = str(store := tmp_path / "ollama")
    params = {"repeat_penalty": 1.5, "repeat_last_n": last}
    add_to_ollama(store, "registry.ollama.ai/library/m/latest", GGUF.path, params=params)
    changes = {"general.sampling.penalty_repeat": 1.5, "general.sampling.penalty_last_n": last}
    for model in "m", with_metadata(GGUF.path, tmp_path / "model.gguf", changes):
        used = cli.generate(model, [5], 1)["sampling"]
        assert (used["repetition_penalty"], used["penalty_window"]) == (penalty, window)
