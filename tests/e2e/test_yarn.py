"""--yarn is YaRN in the config's rope_scaling."""

import json

import pytest
from gguf_edit import with_metadata
from program import id_list
from tiny_models import Tiny, each

YARN = ("--yarn", 4)


def without_yarn(tiny, parent):
    """A fixture whose oracle had a factor of 4 on 1,024 positions, as it was before that."""
    path = tiny.copy(parent) / "config.json"
    config = json.loads(path.read_text())
    text = config.get("text_config", config)
    text["max_position_embeddings"] = 1024
    if rope := text.get("rope_parameters"):
        del rope["factor"], rope["original_max_position_embeddings"]
        rope["rope_type"] = "default"
    else:
        text["rope_scaling"] = None
    path.write_text(json.dumps(config))
    return path.parent


@each("qwen3_moe_yarn", "fp8_qwen4_exp")
def test_logits_are_those_of_transformers(cli, tmp_path, tiny):
    def error(model, *options):
        return abs(cli.logits(model, tiny.ids, "--precision", "f32", *options) - tiny.logits).max()

    model = without_yarn(tiny, tmp_path)
    cli.output("pack", model, "-o", tmp_path / "packed")
    assert error(model) > 0.1
    assert error(model, *YARN) < 1e-3
    assert error(tmp_path / "packed", *YARN) < 1e-3


def test_a_gguf_file_runs_as_one_converted_with_yarn(cli, tmp_path):
    tiny = Tiny("gguf_qwen3_f32")
    scaling = {"qwen3.rope.scaling.type": "yarn", "qwen3.rope.scaling.factor": 4.0}
    converted = with_metadata(tiny.path, tmp_path / "model.gguf", scaling)
    expected = cli.hashes(converted, tiny.ids)
    assert cli.hashes(tiny.path, tiny.ids, *YARN) == expected != cli.hashes(tiny.path, tiny.ids)
    assert cli.hashes(converted, tiny.ids, *YARN) == expected
    assert cli.json("plan", converted)["trained_context"] == 4 * 4096


def test_the_remedy_for_a_long_prompt_works(cli, tmp_path):
    model = without_yarn(Tiny("qwen3_moe_yarn"), tmp_path)
    run = ("run", model, "--ids", id_list([5] * 1100), "-n", 1, "--json")
    assert "extend the context with --yarn" in cli.failure(*run)
    assert b"; --yarn 2 would extend it" in cli.call(*run, "--ctx", 1200).stderr
    extended = cli.call(*run, "--yarn", 2)
    assert (extended.returncode, b"trained" in extended.stderr) == (0, False)


def test_the_prompt_cache_keeps_factors_apart(cli, tmp_path):
    tiny = Tiny("qwen3_moe")
    score = ("score", tiny.path, "--ids", id_list(tiny.ids * 2), "--cache-dir", tmp_path / "cache")
    runs = (), YARN, ("--yarn", 2), YARN
    assert [cli.json(*score, *yarn)["stats"]["cached_tokens"] for yarn in runs] == [0, 0, 0, 140]


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("llama", "leave out --yarn"),
        ("gguf_llama_bf16", "leave out --yarn"),
        ("deepseek_v2", "already has YaRN with a factor of 8"),
    ],
)
def test_a_models_own_scaling_is_not_undone(cli, name, told):
    assert told in cli.failure("score", Tiny(name).path, "--ids", 5, *YARN)
