"""A key that a config leaves out means what transformers takes it to mean."""

import functools
import json

from program import id_list, not_sanitized
from tiny_models import each
from transformers import AutoConfig


@not_sanitized
@each(
    "deepseek_v2",
    "deepseek_v3",
    "granitemoe",
    "llama",
    "olmoe",
    "qwen3",
    "qwen3_moe",
    "qwen3_5",
    "qwen3_5_moe",
    "qwen4_exp",
    "qwen2",
    "qwen3_next",
    "qwen4",
    "qwen4_moe",
    "glm4_moe",
    "glm4_moe_lite",
    "minimax_m2",
    "hy_v3",
    "deepseek_v32",
    "deepseek_v4",
    "gemma4",
    "glm_moe_dsa",
    "gpt_oss",
    "granitemoehybrid",
    "mistral",
    "mixtral",
)
def test_an_omitted_number_equals_its_default(cli, tmp_path, tiny):
    model = tiny.copy(tmp_path)
    config = json.loads((model / "config.json").read_text())
    text = config.get("text_config", config)
    defaults = type(AutoConfig.for_model(text["model_type"]))

    @functools.cache  # many keys are stated as their defaults
    def run(saved, planned):
        (model / "config.json").write_text(saved)
        if planned:
            return cli.json("plan", model, "--no-forecast")["context"]
        score = cli.call("score", model, "--ids", id_list(tiny.ids[:8]), "--json")
        return score.stderr if score.returncode else json.loads(score.stdout)["logits_sha256"]

    def outcome(key):
        return run(json.dumps(config, sort_keys=True), key == "max_position_embeddings")

    keys = [key for key in text if type(getattr(defaults, key, None)) in (int, float, bool)]
    assert len(keys) > 5
    for key in keys:
        stated = text.pop(key)
        omitted = outcome(key)
        text[key] = getattr(defaults, key)
        assert omitted == outcome(key), key
        text[key] = stated
