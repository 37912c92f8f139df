#!/usr/bin/env python3
"""Writes tests/fixtures/heads: draft heads for the fixtures, and the logits of their drafts."""

import argparse
import json
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import head_oracles
import mlx.core as mx
import numpy as np
import tensor_files
import torch
from conversion_trace import Arrays
from deepseek_v4_fixtures import (
    SAVED_BY_TRANSFORMERS,
    TWO_LAYERS,
    write_gguf_dspark,
    write_gguf_head,
)
from deepseek_v4_layout import dspark_weights_of, mtp_weights_of
from deepseek_v41_layout import dspark_tensors_of
from deepseek_v41_oracle import Oracle
from gguf_fixture import LlamaCpp, convert, ready_deepseek_v41
from head_oracles import Drafter
from hub_layout import Shapes, side_shapes, text_config, trunk_shapes
from inkling2_layout import dspark_shapes
from make_deepseek_v41_fixtures import draw_tensors
from make_fixtures import WIDE_QWEN3_5
from mlx_fixture import dequantize
from mlx_vlm.speculative.drafters.mtp_split import get_mtp_splitter
from mlx_vlm.utils import load_model
from model_configs import Config
from model_configs.qwen import qwen3_5_moe
from oracle import load_reference
from qwen4_layout import qwen4_side_shapes
from tiny_checkpoint import Weights, as_stored, random_weights, write_checkpoint
from transformers.core_model_loading import WeightRenaming

_FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
# With no history; within the first window; with drafts that cross a page; and beyond it.
_POSITIONS = (0, 3, 61, 66)
_DRAFTS = 5
_LOGITS = 277  # of each draft; a fixture may have a few more
_CARRIED_SHARES = 16  # the numbers that follow DeepSeek V4.1's streams in moestream's hidden states

# The drafter, and the states that it takes for each of the fixture's ids.
Case = tuple[Drafter, np.ndarray]


def _json(path: Path) -> Any:
    return json.loads(path.read_text())


def _ids(base: Path) -> list[int]:
    return list(_json(base / "expected.json")["ids"])


def _stored(*folders: Path) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    for path in (path for folder in folders for path in folder.glob("m*.safetensors")):
        part: Any = mx.load(str(path))
        stored |= part
    return stored


def _arrays(*folders: Path) -> Arrays:
    arrays = dequantize(_stored(*folders), _json(folders[0] / "config.json").get("quantization"))
    return {name: a for name, a in arrays.items() if not name.endswith((".scales", ".biases"))}


def _within(arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if name.startswith("mtp.")}


def _ends(arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """The embedding, and the output matrix, which may be the same."""

    def find(pattern: str) -> list[np.ndarray]:
        return [array for name, array in arrays.items() if re.search(pattern, name)]

    embedding = find(r"(^embed|embed_tokens|^token_embd)\.weight")
    return embedding[0], (find(r"(^head|lm_head|^output)\.weight") + embedding)[0]


def _head_of(weights: Weights) -> Arrays:
    return {name: weight.float().numpy() for name, weight in weights.items()}


def _random_head(config: Config) -> Weights:
    streams = "hc_count" in text_config(config)
    shapes = (qwen4_side_shapes if streams else side_shapes)(config)
    head = random_weights(config, {n: s for n, s in shapes.items() if n.startswith("mtp.")})
    for name in head:  # as low as published ones
        head[name] -= 0.625 * ("pre_fc_norm" in name)
    return head


def _split(config: Config, folder: Path) -> Arrays:
    """A random head as mlx-vlm's tool writes it, at 4 bits."""
    with tempfile.TemporaryDirectory() as scratch:
        source, split = Path(scratch, "source"), Path(scratch, "split")
        write_checkpoint(source, config, _random_head(config))
        splitter = get_mtp_splitter(source_config=config)
        splitter.split(str(source), str(split), q_bits=4, q_group_size=32)
        folder.mkdir(exist_ok=True)
        for name in ("config.json", "model.safetensors"):
            shutil.move(split / name, folder)
    return _arrays(folder)


def _qwen3_5(base: Path, config: Config, trunk: Arrays, head: Arrays) -> Case:
    """The trunk's final states follow from the logits that transformers gave."""
    embedding, output = _ends(trunk)
    states = np.linalg.lstsq(output.astype(np.float64), np.load(base / "expected.npy").T)[0].T
    drafter = head_oracles.qwen(text_config(config), head, embedding, output)
    return drafter, states.astype(np.float32)


def qwen3_5_within(base: Path, _: Path) -> Case:
    arrays = _arrays(base)
    return _qwen3_5(base, _json(base / "config.json"), arrays, _within(arrays))


def qwen3_5_in_a_file(base: Path, folder: Path) -> Case:
    config = _json(base / "config.json")
    head = _random_head(config)
    tensor_files.write(folder / "model-mtp-head.safetensors", as_stored(head))
    return _qwen3_5(base, config, _arrays(base), _head_of(head))


def qwen3_5_in_a_folder(base: Path, folder: Path) -> Case:
    config = qwen3_5_moe(**WIDE_QWEN3_5)
    return _qwen3_5(base, config, _arrays(base), _split(config, folder / "mtp"))


_GGUF_NAMES = {
    "nextn.eh_proj": "fc",
    "nextn.enorm": "pre_fc_norm_embedding",
    "nextn.hnorm": "pre_fc_norm_hidden",
    "nextn.shared_head_norm": "norm",
    "attn_norm": "layers.0.input_layernorm",
    "post_attention_norm": "layers.0.post_attention_layernorm",
    "attn_output": "layers.0.self_attn.o_proj",
    "ffn_gate_inp": "layers.0.mlp.gate",
    "ffn_gate_inp_shexp": "layers.0.mlp.shared_expert_gate",
    **{f"attn_{x}": f"layers.0.self_attn.{x}_proj" for x in "qkv"},
    **{f"attn_{x}_norm": f"layers.0.self_attn.{x}_norm" for x in "qk"},
    **{
        f"ffn_{x}_{kind}": f"layers.0.mlp.{module}.{x}_proj"
        for x in ("gate", "up", "down")
        for kind, module in (("exps", "switch_mlp"), ("shexp", "shared_expert"))
    },
}


def _gguf_arrays(base: Path) -> Arrays:
    tensors = (t for t in gguf.GGUFReader(base / "model.gguf").tensors if "tid2eid" not in t.name)
    return {t.name: np.array(gguf.dequantize(t.data, t.tensor_type)) for t in tensors}


def qwen3_5_in_gguf(base: Path, _: Path) -> Case:
    config, arrays = qwen3_5_moe(**WIDE_QWEN3_5), _gguf_arrays(base)
    block = f"blk.{text_config(config)['num_hidden_layers']}"
    head = {f"{new}.weight": arrays[f"{block}.{old}.weight"] for old, new in _GGUF_NAMES.items()}
    gate = "layers.0.mlp.shared_expert_gate.weight"
    return _qwen3_5(base, config, arrays, head | {gate: head[gate][None]})


def in_transformers(base: Path, _: Path) -> Case:
    trunk = load_reference(base)
    layers = len(trunk.model.layers)
    trunk.config.num_mtp_layers = 1
    trunk.config.mtp_mlp_layer_types = ["sparse"]
    indexed = hasattr(trunk.config, "index_topk")
    trunk.config.mtp_layer_types = ["indexed_attention" if indexed else "full_attention"]
    # It has no mapping for Hy3's name of the last norm.
    renaming = (
        WeightRenaming(".final_layernorm.", ".post_norm."),
        WeightRenaming(".mtp_block.post_norm.", ".post_norm."),
    )
    trunk._weight_conversions = [*trunk._weight_conversions, *renaming]
    trunk._keys_to_ignore_on_load_unexpected = [rf"model\.layers\.{layers}.*", r"^mtp\..*"]
    states = trunk.model(torch.tensor([_ids(base)])).last_hidden_state
    return head_oracles.in_transformers(trunk), states[0].numpy()


def _qwen4(base: Path, head: Arrays) -> Drafter:
    stored = {n: a for n, a in _stored(base).items() if re.search("embed_tokens|lm_head", n)}
    ends = dequantize(stored, {"group_size": 64, "bits": 8})
    return head_oracles.qwen(text_config(_json(base / "config.json")), head, *_ends(ends))


def qwen4_within(base: Path, _: Path) -> Case:
    trunk, streams = load_reference(base), []
    mixer = trunk.get_decoder().hyper_connection_mixer
    mixer.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0][0].numpy()))
    trunk(torch.tensor([_ids(base)]))
    return _qwen4(base, _within(_arrays(base))), streams[0]


def qwen4_in_transformers(base: Path, folder: Path) -> Case:
    return head_oracles.in_transformers(load_reference(base)), qwen4_within(base, folder)[1]


def _made_up_flow(base: Path, folder: Path, width: int = 0) -> np.ndarray:
    """For trunks that only moestream reads. The test follows the same formula."""
    if not width:
        text = text_config(_json(base / "config.json"))
        width = text["hc_count"] * text["hidden_size"]
    tensor_files.write_json(folder / "drafts.json", {"made_up_flow": True})
    count = np.arange(len(_ids(base)) * width)
    return (count * count % 8191 / 4096 - 1).astype(np.float32).reshape(len(_ids(base)), -1)


def qwen4_in_a_file(base: Path, folder: Path) -> Case:
    head = _random_head(_json(base / "config.json"))
    tensor_files.write(folder / "mtp.safetensors", as_stored(head))
    return _qwen4(base, _head_of(head)), _made_up_flow(base, folder)


def qwen4_partly_shifted(base: Path, folder: Path) -> Case:
    """As MTPLX packs it: 1 is added to all norms but those of the inputs."""
    config = {k: v for k, v in _json(base / "config.json").items() if k != "quantization"}
    with tempfile.TemporaryDirectory() as scratch:
        head = _split(config, Path(scratch))
        shifted = {
            f"mtp.{name}": array + 1 if "norm" in name and "pre_fc" not in name else array
            for name, array in _stored(Path(scratch)).items()
        }
        mx.save_safetensors(str(folder / "mtp.safetensors"), shifted)
    return _qwen4(base, head), _made_up_flow(base, folder)


def _with_keys(base: Path, folder: Path, keys: Config) -> Config:
    """Writes a config to stand in for the fixture's."""
    config: Config = _json(base / "config.json") | keys
    tensor_files.write_json(folder / "config.json", config)
    return config


def _beside(base: Path, folder: Path, shapes: Shapes) -> tuple[Config, Arrays]:
    """Writes a random head for the fixture. Returns the fixture's config, and the head."""
    config = _json(base / "config.json")
    head = random_weights(config | {"torch_dtype": "bfloat16"}, shapes)
    tensor_files.write(folder / "mtp.safetensors", as_stored(head))
    return text_config(config), _head_of(head)


def _in_mlx_vlm(name: str, text: Config, head: Arrays, trunk: Any) -> Drafter:
    head = get_mtp_splitter(source_config=text).rename(head, text)
    ends = trunk.get_input_embeddings().weight, trunk.lm_head.weight[:_LOGITS]
    return head_oracles.in_mlx_vlm(name, text, head, *(end.numpy() for end in ends))


def _final_states(base: Path, trunk: Any) -> np.ndarray:
    states: list[np.ndarray] = []
    trunk.lm_head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0][0].numpy()))
    trunk(torch.tensor([_ids(base)]))
    return states[0]


def glm5_next(base: Path, folder: Path) -> Case:
    config, trunk = _json(base / "config.json"), load_reference(base)
    config["text_config"]["num_nextn_predict_layers"] = 1
    shapes = {
        name.replace("model.", "model.language_model.", 1): shape
        for name, shape in side_shapes(config).items()
        if not re.search("embed_tokens|shared_head.head", name)
    }
    text, head = _beside(base, folder, shapes)
    text |= {"num_nextn_predict_layers": 1}
    return _in_mlx_vlm("glm5_next_mtp", text, head, trunk), _final_states(base, trunk)


def nemotron_h(base: Path, folder: Path) -> Case:
    config, trunk = _json(base / "config.json"), load_reference(base)
    vector = (config["hidden_size"],)
    shapes: Shapes = {
        name.replace("backbone.", "mtp."): shape
        for name, shape in trunk_shapes(config | {"hybrid_override_pattern": "*E"}).items()
        if ".layers." in name
    }
    shapes |= {
        f"mtp.layers.{n}.weight": vector for n in ("0.enorm", "0.hnorm", "1.final_layernorm")
    }
    shapes["mtp.layers.0.eh_proj.weight"] = (vector[0], 2 * vector[0])
    text, head = _beside(base, folder, shapes)
    text |= {"num_nextn_predict_layers": 1, "mtp_hybrid_override_pattern": "*E"}
    return _in_mlx_vlm("nemotron_h_mtp", text, head, trunk), _final_states(base, trunk)


def deepseek_v4(base: Path, folder: Path) -> Case:
    trunk, streams = load_reference(base), []
    trunk.model.hc_head.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0][0]))
    trunk(torch.tensor([_ids(base)]))
    shapes = {name: shape for name, _, shape in mtp_weights_of(SAVED_BY_TRANSFORMERS)}
    head = _beside(base, folder, shapes)[1]
    return _in_mlx_vlm("deepseek_v4_mtp", SAVED_BY_TRANSFORMERS, head, trunk), streams[0].numpy()


def deepseek_v4_in_gguf(base: Path, folder: Path, converter: Path) -> Case:
    text, name = TWO_LAYERS, "deepseek_v4_mtp"
    head = _head_of(write_gguf_head(LlamaCpp(converter, Path()), folder / "mtp-model.gguf"))
    head = get_mtp_splitter(source_config=text).rename(head, text)
    drafter = head_oracles.in_mlx_vlm(name, text, head, *_ends(_gguf_arrays(base)))
    states = _made_up_flow(base, folder, text["hc_mult"] * text["hidden_size"])
    return drafter, states.reshape(len(states), text["hc_mult"], -1)


_DSPARK_KEYS: Config = {
    "dspark_block_size": _DRAFTS,
    "dspark_markov_rank": 6,
    "dspark_noise_token_id": 7,
}


def deepseek_v4_dspark(base: Path, folder: Path) -> Case:
    """It has more stages than num_nextn_predict_layers says, and reads the last layer's output."""
    stages, layers, means = 2, [0, 2], []
    keys = _DSPARK_KEYS | {"dspark_target_layer_ids": layers}
    _with_keys(base, folder, keys)
    text, trunk = SAVED_BY_TRANSFORMERS | keys, load_reference(base)
    for layer in layers:
        trunk.model.layers[layer].register_forward_hook(
            lambda _, inputs, streams: means.append(streams[0].mean(1))
        )
    trunk(torch.tensor([_ids(base)]))
    head = _beside(base, folder, {n: shape for n, _, shape in dspark_weights_of(text, stages)})[1]
    ends = trunk.get_input_embeddings().weight.numpy(), trunk.lm_head.weight.numpy()
    return head_oracles.v4_dspark(text, stages, head, *ends), torch.cat(means, 1).numpy()


def deepseek_v4_dspark_in_gguf(base: Path, folder: Path, converter: Path) -> Case:
    stages = 2
    text: Config = TWO_LAYERS | _DSPARK_KEYS | {"dspark_target_layer_ids": [0, 1]}
    tools = LlamaCpp(converter, Path())
    head = _head_of(write_gguf_dspark(tools, text, stages, folder / "dspark-model.gguf"))
    drafter = head_oracles.v4_dspark(text, stages, head, *_ends(_gguf_arrays(base)))
    streams, means = text["hc_mult"] * text["hidden_size"], 2 * text["hidden_size"]
    return drafter, _made_up_flow(base, folder, streams + means)[:, streams:]


# It reads the embedding; a block that is running and one that is finished; and the loop's restart.
_INKLING_HEAD: Config = {
    "block_size": _DRAFTS + 1,
    "head_dim": 8,
    "hidden_size": 32,
    "intermediate_size": 12,
    "local_layer_ids": [0, 2],
    "markov_head_type": "rnn_hidden",
    "markov_rank": 6,
    "max_position_embeddings": 4096,
    "num_attention_heads": 4,
    "num_hidden_layers": 3,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-2,
    "rope_theta": 100.0,
    "sliding_window_size": 61,
    "target_layer_ids": [0, 3, 6, 12, 15],
}


def inkling(base: Path, folder: Path) -> Case:
    config = _with_keys(base, folder, {"mtp_config": _INKLING_HEAD})
    head = _beside(base, folder, dspark_shapes(config))[1]
    trunk: Any = load_model(base, strict=False).language_model  # the tower is left out
    trunk.set_dtype(mx.float32)
    depths = _INKLING_HEAD["target_layer_ids"]
    taps = trunk.model(mx.array([_ids(base)]), capture_layer_ids=depths)[1]
    return head_oracles.inkling_dspark(config, head, trunk), np.array(mx.concatenate(taps, -1)[0])


def dspark(base: Path, folder: Path, runtime: Path) -> Case:
    config, trunk = _json(base / "config.json"), _arrays(base)
    stored = draw_tensors(np.random.default_rng(0), dspark_tensors_of(config), config, False)[0]
    stored = {name: tensor for name, tensor in stored.items() if name not in trunk}
    tensor_files.write(folder / "mtp.safetensors", stored)
    head = _within(_arrays(base, folder))
    oracle = Oracle(runtime, base)
    assert all(oracle.accepts(token) for token in _ids(base))
    return head_oracles.dspark(text_config(config), head, *_ends(trunk)), np.stack(oracle.taps)


def _values(tensor: tensor_files.Tensor) -> np.ndarray:
    dtype = {"F32": torch.float32, "BF16": torch.bfloat16}[tensor.dtype]
    values = torch.frombuffer(bytearray(tensor.data), dtype=dtype)
    return np.array(values.float().reshape(tensor.shape).numpy())


def dspark_in_gguf(base: Path, folder: Path, converter: Path) -> Case:
    """The converter is exact, and names the file as it would an MTP head."""
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(base.with_name("fp8_deepseek_v41"), Path(scratch, "source"))
        ready_deepseek_v41(source)
        config = _json(source / "config.json")
        text = config["text_config"]
        text |= _DSPARK_KEYS | {"num_nextn_predict_layers": 1}
        text |= {"dspark_n_routed_experts": 4, "dspark_num_experts_per_tok": 3}
        tensor_files.write_json(source / "config.json", config)
        rng = np.random.default_rng(1)
        stored, readable = draw_tensors(rng, dspark_tensors_of(config), config, True)
        for path in source.glob("model*.safetensors*"):
            path.unlink()
        tensor_files.write(source / "model.safetensors", stored)
        convert(LlamaCpp(converter, Path()), source, folder / "mtp-model.gguf", "BF16", "--dspark")
    head = {name: _values(tensor) for name, tensor in readable.items()}
    drafter = head_oracles.dspark(text, head, *_ends(_gguf_arrays(base)))
    before = text["hc_mult"] * text["hidden_size"] + _CARRIED_SHARES
    return drafter, _made_up_flow(base, folder, before + text["hidden_size"])[:, before:]


def _is_clear(case: Case, position: int, tokens: list[int], rng: np.random.Generator) -> bool:
    """Whether no choice or rounding is so close that float32's own errors could turn it."""
    drafter, states = case[0], case[1][: position + 1]
    nudges = (1 + 3e-6 * rng.standard_normal(states.shape, np.float32) for _ in range(4))
    logits = drafter(states, tokens)
    return all(np.abs(drafter(states * nudge, tokens) - logits).max() < 2e-4 for nudge in nudges)


def write_drafts(base: Path, folder: Path, case: Case) -> None:
    ids, rng, runs, logits = _ids(base), np.random.default_rng(0), [], []
    for position in _POSITIONS:
        while True:
            drafts = rng.choice(ids, _DRAFTS - 1).tolist()
            if _is_clear(case, position, ids[1 : position + 2] + drafts, rng):
                break
            position += 1
        runs.append({"position": position, "drafts": drafts})
        logits.append(case[0](case[1][: position + 1], ids[1 : position + 2] + drafts))
    path = folder / "drafts.json"
    path.write_text(json.dumps((_json(path) if path.exists() else {}) | {"runs": runs}) + "\n")
    np.save(folder / "drafts.npy", np.stack(logits).astype(np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", type=Path, help="DeepSeek V4.1's MLX reference runtime")
    parser.add_argument("converter", type=Path, help="llama.cpp's convert_hf_to_gguf.py")
    parser.add_argument("names", nargs="*", help="the fixtures to write heads for (default: all)")
    args = parser.parse_args()
    recipes: dict[str, Callable[[Path, Path], Case]] = {
        "qwen3_5_moe": qwen3_5_within,
        "qwen3_5": qwen3_5_in_a_file,
        "mlx_qwen3_5_moe_4bit": qwen3_5_in_a_folder,
        "gguf_qwen3_5_moe_q4_0": qwen3_5_in_gguf,
        "deepseek_v3": in_transformers,
        "deepseek_v32": in_transformers,
        "glm_moe_dsa": in_transformers,
        "glm4_moe": in_transformers,
        "glm4_moe_lite": in_transformers,
        "hy_v3": in_transformers,
        "qwen3_next": in_transformers,
        "glm5_next": glm5_next,
        "nemotron_h": nemotron_h,
        "deepseek_v4": deepseek_v4,
        "deepseek_v4+dspark": deepseek_v4_dspark,
        "gguf_deepseek_v4": partial(deepseek_v4_in_gguf, converter=args.converter),
        "gguf_deepseek_v4+dspark": partial(deepseek_v4_dspark_in_gguf, converter=args.converter),
        "gguf_deepseek_v41": partial(dspark_in_gguf, converter=args.converter),
        "nvfp4_inkling2_loop": inkling,
        "qwen4_moe": qwen4_in_transformers,
        "qwen4_exp": qwen4_within,
        "fp8_qwen4_exp": qwen4_in_a_file,
        "mlx_qwen4_exp_shifted": qwen4_partly_shifted,
        "mlx_deepseek_v41": partial(dspark, runtime=args.runtime),
    }
    for name in args.names or recipes:
        base, folder = _FIXTURES / name.partition("+")[0], _FIXTURES / "heads" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        torch.manual_seed(0)
        write_drafts(base, folder, recipes[name](base, folder))


if __name__ == "__main__":
    main()
