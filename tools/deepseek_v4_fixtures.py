"""DeepSeek V4 as published, and as transformers, mlx-vlm and llama.cpp write it."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import gguf
import torch
from conversion_trace import Arrays, numbered_weights, trace_back
from deepseek_v4_layout import (
    FP8_BLOCK,
    dspark_weights_of,
    hash_tables_of,
    mtp_weights_of,
    weights_of,
)
from deepseek_v41_layout import MX_GROUP, Entries, Kind
from fp8_fixture import BLOCK_FP8_SETTINGS
from gguf_fixture import LlamaCpp, convert
from made_up_tokenizer import write_tokenizer
from mlx_fixture import convert_with_mlx_vlm
from model_configs import END_OF_TEXT, TURN_END, Config
from oracle import load_reference, write_expected
from tensor_files import E2M1_VALUES
from tiny_checkpoint import Weights, write_checkpoint

# Small enough that the window slides, the indexer drops rows and the SwiGLU's limit bites.
_TINY: Config = {
    "architectures": ["DeepseekV4ForCausalLM"],
    "bos_token_id": END_OF_TEXT,
    "compress_ratios": [0, 4, 128, 0],
    "compress_rope_theta": 400,
    "eos_token_id": TURN_END,
    "hc_eps": 1e-6,
    "hc_mult": 2,
    "hc_sinkhorn_iters": 20,
    "head_dim": 32,
    "hidden_size": 32,
    "index_head_dim": 16,
    "index_n_heads": 6,
    "index_topk": 5,
    "max_position_embeddings": 4096,
    "model_type": "deepseek_v4",
    "moe_intermediate_size": 32,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_attention_heads": 2,
    "num_experts_per_tok": 2,
    "num_hash_layers": 2,
    "num_hidden_layers": 3,
    "num_key_value_heads": 1,
    "num_nextn_predict_layers": 1,
    "o_groups": 2,
    "o_lora_rank": 16,
    "q_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "rms_norm_eps": 1e-6,
    "rope_scaling": {
        "beta_fast": 8,
        "beta_slow": 1,
        "factor": 16,
        "original_max_position_embeddings": 256,
        "type": "yarn",
    },
    "rope_theta": 100,
    "routed_scaling_factor": 2.5,
    "scoring_func": "sqrtsoftplus",
    "sliding_window": 6,
    "swiglu_limit": 1.5,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "vocab_size": 277,
}
TWO_LAYERS: Config = _TINY | {
    "compress_ratios": [128, 4, 0],
    "num_hidden_layers": 2,
    "num_hash_layers": 1,
}
SAVED_BY_TRANSFORMERS: Config = _TINY | {
    "compress_rate_hca": 24,
    "hc_mult": 3,
    "head_dim": 16,
    "hidden_size": 20,
    "index_head_dim": 12,
    "moe_intermediate_size": 6,
    "num_attention_heads": 4,
    "o_lora_rank": 7,
    "q_lora_rank": 10,
}
PUBLISHED = {
    "expert_dtype": "fp4",
    "quantization_config": BLOCK_FP8_SETTINGS | {"scale_fmt": "ue8m0"},
}


def _draw(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    noise = torch.randn(shape)
    if name.endswith("gate.bias"):
        return 0.15 * noise
    if name.endswith(("_base", "_sink", ".ape", "embed.weight")):
        return noise
    if len(shape) == 1:
        return 1 + 0.25 * noise
    return noise * (2.5 if name == "head.weight" else 1) / shape[1] ** 0.5


def _random_weights(config: Config) -> Weights:
    return {
        name: _draw(name, shape)
        .bfloat16()
        .to(torch.float32 if kind == Kind.F32 else torch.bfloat16)
        for name, kind, shape in weights_of(config)
    }


def _random_hash_tables(config: Config) -> Weights:
    shape, top_k = (config["vocab_size"], config["n_routed_experts"]), config["num_experts_per_tok"]
    return {name: torch.rand(shape).topk(top_k).indices for name in hash_tables_of(config)}


def _encode(weight: torch.Tensor, kind: Kind) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The codes, their scales, and the values that they stand for."""
    tile, largest = ((1, MX_GROUP), 6) if kind == Kind.FP4 else ((FP8_BLOCK, FP8_BLOCK), 448)
    peaks = torch.nn.functional.max_pool2d(weight.abs()[None], tile, ceil_mode=True)[0]
    # Random blocks all peak alike, which would hide the use of a neighbour's scale.
    powers = (peaks / largest).log2().ceil() + torch.randint(2, peaks.shape)
    steps = powers.exp2().repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)
    steps = steps[: weight.shape[0], : weight.shape[1]]
    scales = (powers + 127).to(torch.uint8).view(torch.float8_e8m0fnu)
    if kind != Kind.FP4:
        codes = (weight / steps).to(torch.float8_e4m3fn)
        return codes, scales, codes.float() * steps
    values = torch.tensor(E2M1_VALUES)
    nearest = ((weight / steps)[..., None] - values).abs().argmin(-1)
    pairs = (nearest[:, ::2] | nearest[:, 1::2] << 4).to(torch.uint8)
    return pairs.view(torch.int8), scales, values[nearest] * steps


def _published(config: Config) -> tuple[Weights, Weights]:
    """What is stored, and what it means."""
    meant = _random_weights(config) | _random_hash_tables(config)
    stored = dict(meant)
    for name, kind, _ in weights_of(config):
        if kind in (Kind.FP4, Kind.TILES):
            scale = name.removesuffix("weight") + "scale"
            stored[name], stored[scale], meant[name] = _encode(meant[name].float(), kind)
    return stored, meant


def make_published(folder: Path) -> None:
    config = _TINY | {"num_attention_heads": 6}  # for more than one block of queries
    stored, meant = _published(config)
    stored["mtp.0.enorm.weight"] = stored["norm.weight"]
    write_checkpoint(folder, config | PUBLISHED, stored)
    # The second row of ratio 128 is the first that rotates.
    write_expected(folder, config, meant, length=260)


def make_saved_by_transformers(folder: Path) -> None:
    config = SAVED_BY_TRANSFORMERS
    weights = _random_weights(config) | _random_hash_tables(config)
    with tempfile.TemporaryDirectory() as scratch:
        write_checkpoint(Path(scratch, "source"), config, weights)
        load_reference(Path(scratch, "source")).bfloat16().save_pretrained(folder)
    write_tokenizer(folder, config["vocab_size"])
    write_expected(folder, config, weights)


def make_deepseek_v4_mlx(folder: Path) -> None:
    config = TWO_LAYERS
    weights, tables = _random_weights(config), _random_hash_tables(config)
    with tempfile.TemporaryDirectory() as scratch:
        write_checkpoint(Path(scratch, "source"), config, weights | tables)
        rounded = convert_with_mlx_vlm(Path(scratch, "source"), weights, folder)
    write_expected(folder, config, rounded | tables)


def _gguf_weights(path: Path) -> Arrays:
    return {
        tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type)
        for tensor in gguf.GGUFReader(path).tensors
        if "tid2eid" not in tensor.name
    }


def make_deepseek_v4_gguf(tools: LlamaCpp, folder: Path) -> None:
    """The converter keeps the experts' bits, and rounds FP8 to Q8_0."""
    config = TWO_LAYERS
    stored, meant = _published(config)
    rounded = {name: meant[name] for name, kind, _ in weights_of(config) if kind == Kind.TILES}
    scales = {name.removesuffix("weight") + "scale" for name in rounded}
    others = {name: tensor for name, tensor in stored.items() if name not in scales}
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        source, numbered = Path(scratch, "source"), Path(scratch, "numbered")
        write_checkpoint(source, config | PUBLISHED, stored)
        write_checkpoint(numbered, config | PUBLISHED, others | numbered_weights(rounded))
        convert(tools, source, folder / "model.gguf", "BF16")
        convert(tools, numbered, numbered / "model.gguf", "F32")
        places = _gguf_weights(numbered / "model.gguf")
    meant |= trace_back(rounded, places, _gguf_weights(folder / "model.gguf"))
    write_expected(folder, config, meant, length=134, model="model.gguf")


def _convert_head(
    tools: LlamaCpp, config: Config, head: Entries, output: Path, flag: str
) -> Weights:
    """Returns the values of the head that the converter is given."""
    stored, meant = _published(config)[0], {}
    for name, kind, shape in head:
        stored[name] = meant[name] = _draw(name, shape).bfloat16()
        if kind == Kind.FP4:
            scale = name.removesuffix("weight") + "scale"
            stored[name], stored[scale], meant[name] = _encode(meant[name].float(), kind)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        write_checkpoint(source, config | PUBLISHED, stored)
        convert(tools, source, output, "BF16", flag, "--target-model-dir", str(source))
    return meant


def write_gguf_head(tools: LlamaCpp, output: Path) -> Weights:
    """An MTP head for the GGUF fixture. Returns the values that the file holds."""
    meant = _convert_head(tools, TWO_LAYERS, mtp_weights_of(TWO_LAYERS), output, "--mtp")
    joined = next(array for name, array in _gguf_weights(output).items() if "eh_proj" in name)
    for side, half in zip("eh", torch.tensor(joined).chunk(2, dim=1), strict=True):
        meant[f"mtp.0.{side}_proj.weight"] = half
    return meant


def write_gguf_dspark(tools: LlamaCpp, config: Config, stages: int, output: Path) -> Weights:
    """The same for DSpark, whose keys are in `config`."""
    return _convert_head(tools, config, dspark_weights_of(config, stages), output, "--dspark")


DEEPSEEK_V4: dict[str, Callable[[Path], None]] = {
    "deepseek_v4": make_saved_by_transformers,
    "fp8_deepseek_v4": make_published,
    "mlx_deepseek_v4": make_deepseek_v4_mlx,
}
