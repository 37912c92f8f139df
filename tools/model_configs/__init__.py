"""config.json for each family, in the hub's spelling, at tiny and deliberately awkward sizes.

Hidden size, expert width and twice the expert width all differ, and heads x head size is not the
hidden size wherever the family allows it, so that a swapped dimension cannot go unnoticed.
"""

from typing import Any

Config = dict[str, Any]

END_OF_TEXT, TURN_END = 0, 2

COMMON: Config = {
    "attention_bias": False,
    "bos_token_id": END_OF_TEXT,
    "eos_token_id": TURN_END,
    "hidden_act": "silu",
    "hidden_size": 40,
    "intermediate_size": 52,
    "max_position_embeddings": 4096,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-6,
    "rope_scaling": None,
    "rope_theta": 10000,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "vocab_size": 277,
}


def family(model_type: str, architecture: str, **fields: Any) -> Config:
    return {"architectures": [architecture], "model_type": model_type} | COMMON | fields
