"""DeepSeek V4's names, config spellings and hash routing. test_oracle.py has its arithmetic."""

import json
import re

import numpy as np
import pytest
from tensor_files import Tensor
from tiny_models import Tiny, edit_json
from transformers import AutoConfig

PUBLISHED, SAVED = Tiny("fp8_deepseek_v4"), Tiny("deepseek_v4")
TABLE = "layers.1.ffn.gate.tid2eid"


def with_table(tmp_path, edit):
    def change(tensors):
        table = np.frombuffer(tensors[TABLE].data, np.int64).reshape(tensors[TABLE].shape)
        return tensors | {TABLE: edit(table)}

    return PUBLISHED.rewrite(tmp_path, change)


def test_the_published_config_as_transformers_saves_it(cli, tmp_path):
    model = PUBLISHED.copy(tmp_path)
    AutoConfig.from_pretrained(model).save_pretrained(model)
    assert "compress_ratios" not in json.loads((model / "config.json").read_text())
    assert cli.hashes(model, PUBLISHED.ids) == cli.hashes(PUBLISHED.path, PUBLISHED.ids)


def test_the_names_of_transformers_own_modules(cli, tmp_path):
    """As `save_pretrained(save_original_format=False)` writes them."""
    renames = {
        r"^head": "lm_head",
        r"\.attn\.": ".self_attn.",
        r"\.ffn\.": ".mlp.",
        r"attn_norm": "input_layernorm",
        r"ffn_norm": "post_attention_layernorm",
        r"hc_(attn|ffn)_": r"\1_hc.",
        r"indexer\.weights_proj": "indexer.scorer.weights_proj",
        r"indexer\.(compressor\.)?": "compressor.indexer.",
        r"(attn|compressor|indexer)\.norm": r"\1.kv_norm",
        r"q_norm": "q_a_norm",
        r"attn_sink": "sinks",
        r"\.ape": ".position_bias",
        r"\.w(q_.|o_.|kv|gate)\.": r".\1_proj.",
        r"gate\.bias": "gate.e_score_correction_bias",
        r"\.w1\.": ".gate_proj.",
        r"\.w2\.": ".down_proj.",
        r"\.w3\.": ".up_proj.",
    }

    def renamed(name):
        for old, new in renames.items():
            name = re.sub(old, new, name)
        return name

    model = SAVED.rewrite(tmp_path, lambda tensors: {renamed(n): t for n, t in tensors.items()})
    assert cli.hashes(model, SAVED.ids) == cli.hashes(SAVED.path, SAVED.ids)


def test_hashed_layers_prefetch_just_what_they_will_use(cli, tmp_path):
    last = TABLE.replace("layers.1", "layers.2")
    model = PUBLISHED.rewrite(tmp_path, lambda tensors: tensors | {last: tensors[TABLE]})
    edit_json(model / "config.json", num_hash_layers=3)
    stats = cli.json("score", model, "--ids", 5, "--device", "cpu")["stats"]
    assert stats["guesses"] == stats["good_guesses"] == 3 * PUBLISHED.picks


@pytest.mark.parametrize("expert", [4, -1, 2**32])
def test_an_expert_that_does_not_exist_is_named(cli, tmp_path, expert):
    model = with_table(
        tmp_path, lambda t: Tensor("I64", t.shape, np.full_like(t, expert).tobytes())
    )
    assert "tid2eid of layer 1 names expert" in cli.failure("score", model, "--ids", "5,6")


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: Tensor("F32", table.shape, table.astype(np.float32).tobytes()),
        lambda table: Tensor("I64", table[1:].shape, table[1:].tobytes()),
    ],
    ids=["floats", "short"],
)
def test_a_table_of_another_form_is_refused(cli, tmp_path, edit):
    assert "tid2eid of layer 1 as [277, 2]" in cli.failure("plan", with_table(tmp_path, edit))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("compress_ratios", [0, 4]),
        ("compress_ratios", [0, 4, 64]),
        ("layer_types", ["full_attention"] * 3),
        ("mlp_layer_types", ["dense"] * 3),
        ("scoring_func", "softmax"),
        ("index_head_dim", 4),
    ],
)
def test_a_setting_that_does_not_run_is_refused_by_name(cli, tmp_path, key, value):
    model = PUBLISHED.copy(tmp_path)
    edit_json(model / "config.json", **{key: value})
    assert key in cli.failure("plan", model)
