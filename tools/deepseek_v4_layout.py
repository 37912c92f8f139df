"""DeepSeek V4's tensors, under the names and in the types that DeepSeek publishes."""

import math

from deepseek_v41_layout import MX_GROUP, Entries, Kind, layer_tensors
from model_configs import Config
from tensor_files import Tensor, Tensors

FP8_BLOCK = 128
HASH_TABLE = "ffn.gate.tid2eid"

_SPARSE_RATIO = 4
_NOT_V41: Config = {"kv_source_layer_ids": [], "index_source_layer_ids": [], "engram_layer_ids": []}


def _compressor(prefix: str, ratio: int, width: int, hidden: int) -> Entries:
    projected = 2 * width if ratio == _SPARSE_RATIO else width
    yield f"{prefix}.ape", Kind.F32, (ratio, projected)
    yield f"{prefix}.wkv.weight", Kind.MATRIX, (projected, hidden)
    yield f"{prefix}.wgate.weight", Kind.MATRIX, (projected, hidden)
    yield f"{prefix}.norm.weight", Kind.BF16, (width,)


def _layer(c: Config, layer: int) -> Entries:
    hidden, ratio = c["hidden_size"], c["compress_ratios"][layer]
    absent = ("gate.bias_vl", "gate.bias") if layer < c["num_hash_layers"] else "gate.bias_vl"
    yield from (item for item in layer_tensors(c | _NOT_V41, layer) if not item[0].endswith(absent))
    if ratio:
        rows = ratio if ratio == _SPARSE_RATIO else c.get("compress_rate_hca", ratio)
        yield from _compressor("attn.compressor", rows, c["head_dim"], hidden)
    if ratio == _SPARSE_RATIO:
        heads, width = c["index_n_heads"], c["index_head_dim"]
        yield from _compressor("attn.indexer.compressor", ratio, width, hidden)
        yield "attn.indexer.wq_b.weight", Kind.TILES, (heads * width, c["q_lora_rank"])
        yield "attn.indexer.weights_proj.weight", Kind.MATRIX, (heads, hidden)


def _last_mix(c: Config) -> Entries:
    hidden, streams = c["hidden_size"], c["hc_mult"]
    yield "hc_head_fn", Kind.F32, (streams, streams * hidden)
    yield "hc_head_base", Kind.F32, (streams,)
    yield "hc_head_scale", Kind.F32, (1,)
    yield "norm.weight", Kind.BF16, (hidden,)


def weights_of(c: Config) -> Entries:
    table = (c["vocab_size"], c["hidden_size"])
    yield "embed.weight", Kind.MATRIX, table
    for layer in range(c["num_hidden_layers"]):
        for name, kind, shape in _layer(c, layer):
            yield f"layers.{layer}.{name}", kind, shape
    yield from _last_mix(c)
    yield "head.weight", Kind.MATRIX, table


def mtp_weights_of(c: Config) -> Entries:
    hidden = c["hidden_size"]
    for name, kind, shape in (*_layer(c, c["num_hidden_layers"]), *_last_mix(c)):
        yield f"mtp.0.{name}", kind, shape
    for side in "eh":
        yield f"mtp.0.{side}norm.weight", Kind.BF16, (hidden,)
        yield f"mtp.0.{side}_proj.weight", Kind.TILES, (hidden, hidden)


def dspark_weights_of(c: Config, stages: int) -> Entries:
    hidden, last = c["hidden_size"], f"mtp.{stages - 1}"
    for stage in range(stages):
        for name, kind, shape in _layer(c, c["num_hidden_layers"]):
            yield f"mtp.{stage}.{name}", kind, shape
    yield "mtp.0.main_proj.weight", Kind.TILES, (hidden, len(c["dspark_target_layer_ids"]) * hidden)
    yield "mtp.0.main_norm.weight", Kind.BF16, (hidden,)
    for name, kind, shape in _last_mix(c):
        yield f"{last}.{name}", kind, shape
    for table in ("markov_w1", "markov_w2"):
        shape = (c["vocab_size"], c["dspark_markov_rank"])
        yield f"{last}.markov_head.{table}.weight", Kind.MATRIX, shape


def hash_tables_of(c: Config) -> list[str]:
    return [f"layers.{layer}.{HASH_TABLE}" for layer in range(c["num_hash_layers"])]


def published_headers(c: Config) -> Tensors:
    """Every tensor, without its data."""
    table = Tensor("I64", (c["vocab_size"], c["num_experts_per_tok"]))
    tensors = dict.fromkeys(hash_tables_of(c), table)
    for name, kind, shape in weights_of(c):
        scale = name.removesuffix("weight") + "scale"
        if kind == Kind.FP4:
            tensors[name] = Tensor("I8", (shape[0], shape[1] // 2))
            tensors[scale] = Tensor("F8_E8M0", (shape[0], shape[1] // MX_GROUP))
        elif kind == Kind.TILES:
            tensors[name] = Tensor("F8_E4M3", shape)
            tensors[scale] = Tensor("F8_E8M0", tuple(math.ceil(n / FP8_BLOCK) for n in shape))
        else:
            tensors[name] = Tensor("F32" if kind == Kind.F32 else "BF16", shape)
    return tensors
