"""DeepSeek V4.1's config and tensors, in its own layout and in MLX's."""

import itertools
import math
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any

from model_configs import END_OF_TEXT, Config
from tokenizers import Regex, Tokenizer, normalizers

MX_GROUP = 32
OFFICIAL_SETTINGS = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [MX_GROUP, MX_GROUP],
    "scale_fmt": "ue8m0",
    "expert_dtype": "fp4",
}


class Kind(Enum):
    """How the official layout stores a tensor. MLX quantizes all but the last two."""

    TILES = "FP8 with a scale for each 32 x 32"
    ROWS = "FP8 with a scale for each 32 of a row"
    FP4 = "FP4"
    MATRIX = "a BF16 matrix"
    BF16 = "BF16"
    F32 = "F32"


Shape = tuple[int, ...]
Entries = Iterator[tuple[str, Kind, Shape]]

FLASH: Config = {
    "model_type": "deepseek_v41_text",
    "vocab_size": 129280,
    "hidden_size": 5120,
    "max_position_embeddings": 1 << 20,
    "rms_norm_eps": 1e-20,
    "hc_mult": 4,
    "hc_sinkhorn_iters": 20,
    "hc_eps": 1e-6,
    "num_attention_heads": 64,
    "head_dim": 512,
    "qk_rope_head_dim": 64,
    "q_lora_rank": 1280,
    "o_lora_rank": 1024,
    "o_groups": 8,
    "sliding_window": 128,
    "rope_theta": 10000,
    "compress_rope_theta": 160000,
    "rope_scaling": {"rope_type": "yarn", "factor": 16, "original_max_position_embeddings": 65536},
    "index_n_heads": 32,
    "index_head_dim": 128,
    "index_topk": 512,
    "candidate_topk_blocks": 2048,
    "candidate_block_size": 8,
    "n_routed_experts": 384,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 2304,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "swiglu_limit": 10.0,
    "engram_max_ngram_size": 4,
    "engram_vocab_size": 16_000_000,
    "engram_n_heads": 8,
    "engram_head_dim": 256,
    "engram_pad_token_id": 2,
}


def token_classes(folder: Path, count: int) -> list[int]:
    """Tokens that differ only in case, accents or white space share a class."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    steps = [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()]
    fold = normalizers.Sequence([*steps, normalizers.Replace(Regex("[ \t\r\n]+"), " ")])

    def key(token: int) -> str:
        text = tokenizer.decode([token], skip_special_tokens=False)
        if "\ufffd" in text:
            return str(tokenizer.id_to_token(token))
        folded = fold.normalize_str(text)
        return str(folded if folded == " " else normalizers.Strip().normalize_str(folded) or text)

    numbers: dict[str, int] = {}
    return [numbers.setdefault(key(token), len(numbers)) for token in range(count)]


def engram_primes(text: Config) -> list[list[int]]:
    """For each table, the rows of each of its heads."""
    numbers = itertools.count(text["engram_vocab_size"])
    primes = (n for n in numbers if all(n % d for d in range(2, math.isqrt(n) + 1)))
    heads = (text["engram_max_ngram_size"] - 1) * text["engram_n_heads"]
    return [list(itertools.islice(primes, heads)) for _ in text["engram_layer_ids"]]


def deepseek_v41(tokenizer_folder: Path, **changes: Any) -> Config:
    """The published dimensions but for `changes`, which must say what each layer is."""
    text = FLASH | changes
    text["num_hidden_layers"] = len(text["compress_ratios"])
    text["engram_num_embeddings"] = list(map(sum, engram_primes(text)))
    text["engram_compressed_vocab_size"] = (
        max(token_classes(tokenizer_folder, text["vocab_size"])) + 1
    )
    return {
        "model_type": "deepseek_v41",
        "eos_token_id": END_OF_TEXT,
        "image_token_id": text["vocab_size"] - 1,
        "text_config": text,
    }


def _attention(c: Config, layer: int) -> Entries:
    hidden, width, rank = c["hidden_size"], c["head_dim"], c["q_lora_rank"]
    queries, outputs = c["num_attention_heads"] * width, c["o_groups"] * c["o_lora_rank"]
    yield "attn_sink", Kind.F32, (c["num_attention_heads"],)
    yield "wq_a.weight", Kind.TILES, (rank, hidden)
    yield "q_norm.weight", Kind.BF16, (rank,)
    yield "wq_b.weight", Kind.TILES, (queries, rank)
    yield "wkv.weight", Kind.TILES, (width, hidden)
    yield "kv_norm.weight", Kind.BF16, (width,)
    yield "wo_a.weight", Kind.TILES, (outputs, queries // c["o_groups"])
    yield "wo_b.weight", Kind.TILES, (hidden, outputs)
    if layer in c["kv_source_layer_ids"]:
        yield "compressor.wkv.weight", Kind.MATRIX, (width, hidden)
        if c["compress_ratios"][layer] > 1:
            yield "compressor.wgate.weight", Kind.MATRIX, (width, hidden)
        yield "compressor.norm.weight", Kind.BF16, (width,)
        yield "indexer.wk.weight", Kind.MATRIX, (c["index_head_dim"], width)
        yield "indexer.k_norm.weight", Kind.BF16, (c["index_head_dim"],)
    if layer in c["index_source_layer_ids"]:
        yield "indexer.wq_b.weight", Kind.TILES, (c["index_n_heads"] * c["index_head_dim"], rank)
        yield "indexer.weights_proj.weight", Kind.MATRIX, (c["index_n_heads"], hidden)


def layer_tensors(c: Config, layer: int) -> Entries:
    hidden, inner, streams = c["hidden_size"], c["moe_intermediate_size"], c["hc_mult"]
    experts, shares = c["n_routed_experts"], streams * (streams + 2)
    for part in ("attn", "ffn"):
        yield f"hc_{part}_fn", Kind.F32, (shares, streams * hidden)
        yield f"hc_{part}_base", Kind.F32, (shares,)
        yield f"hc_{part}_scale", Kind.F32, (3,)
        yield f"{part}_norm.weight", Kind.BF16, (hidden,)
    yield from ((f"attn.{name}", kind, shape) for name, kind, shape in _attention(c, layer))
    yield "ffn.gate.weight", Kind.BF16, (experts, hidden)
    yield "ffn.gate.bias", Kind.F32, (experts,)
    yield "ffn.gate.bias_vl", Kind.F32, (experts,)
    routed = {f"experts.{expert}": Kind.FP4 for expert in range(experts)}
    for name, kind in ({"shared_experts": Kind.TILES} | routed).items():
        yield f"ffn.{name}.w1.weight", kind, (inner, hidden)
        yield f"ffn.{name}.w2.weight", kind, (hidden, inner)
        yield f"ffn.{name}.w3.weight", kind, (inner, hidden)
    if layer in c["engram_layer_ids"]:
        rows = c["engram_num_embeddings"][c["engram_layer_ids"].index(layer)]
        joined = (c["engram_max_ngram_size"] - 1) * c["engram_n_heads"] * c["engram_head_dim"]
        yield "engram.embed.weight", Kind.ROWS, (rows, c["engram_head_dim"])
        yield "engram.wkv.weight", Kind.TILES, ((streams + 1) * hidden, joined)
        yield "engram.q_weight", Kind.BF16, (streams, hidden)
        yield "engram.k_weight", Kind.BF16, (streams, hidden)


def tensors_of(config: Config) -> Entries:
    c = config["text_config"]
    yield "embed.weight", Kind.MATRIX, (c["vocab_size"], c["hidden_size"])
    for layer in range(c["num_hidden_layers"]):
        yield from (
            (f"layers.{layer}.{name}", kind, shape) for name, kind, shape in layer_tensors(c, layer)
        )
    yield "norm.weight", Kind.BF16, (c["hidden_size"],)
    yield "head.weight", Kind.MATRIX, (c["vocab_size"], c["hidden_size"])


def dspark_tensors_of(config: Config) -> Entries:
    c = config["text_config"] | {
        "n_routed_experts": config["text_config"]["dspark_n_routed_experts"]
    }
    hidden, stages, rank = c["hidden_size"], c["num_nextn_predict_layers"], c["dspark_markov_rank"]
    yield "mtp.0.main_proj.weight", Kind.TILES, (hidden, len(c["dspark_target_layer_ids"]) * hidden)
    yield "mtp.0.main_norm.weight", Kind.BF16, (hidden,)
    for stage in range(stages):
        layer = layer_tensors(c, c["num_hidden_layers"] + stage)
        yield from ((f"mtp.{stage}.{name}", kind, shape) for name, kind, shape in layer)
    last = f"mtp.{stages - 1}"
    yield f"{last}.norm.weight", Kind.BF16, (hidden,)
    yield f"{last}.markov_head.embed.weight", Kind.MATRIX, (c["vocab_size"], rank)
    yield f"{last}.markov_head.head.weight", Kind.MATRIX, (c["vocab_size"], rank)
    yield f"{last}.confidence_head.proj.weight", Kind.MATRIX, (1, hidden + rank)
