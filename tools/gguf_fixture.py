"""Fixtures written by llama.cpp's converter and quantizer."""

import json
import logging
import multiprocessing
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from conversion_trace import Arrays, trace_back, write_numbered
from hub_layout import side_shapes, trunk_shapes
from made_up_tokenizer import GGUF_PRE_TOKENIZER
from model_configs import Config
from oracle import write_expected
from tiny_checkpoint import Weights, random_weights, write_checkpoint
from tokenizers import Tokenizer

_CONVERTER_TYPES = ("F32", "F16", "BF16", "Q8_0")


class LlamaCpp(NamedTuple):
    converter: Path
    quantizer: Path


def _run_converter(converter: Path, arguments: list[str]) -> None:
    # The converter needs the gguf package that lies beside it, not the installed one.
    for module in [name for name in sys.modules if name.partition(".")[0] == "gguf"]:
        del sys.modules[module]
    sys.path[:0] = [str(converter.parent), str(converter.parent / "gguf-py")]
    from conversion.base import TextModel
    from conversion.deepseek import DeepseekV32Model
    from conversion.gemma import Gemma3Model, Gemma4Model
    from conversion.kimi_k3 import KimiK3Model
    from conversion.kimi_linear import KimiLinearModel

    # It recognizes pre-tokenizers by the ids of published vocabularies.
    TextModel.get_vocab_base_pre = lambda *_: GGUF_PRE_TOKENIZER
    TextModel._set_vocab_glm = TextModel._set_vocab_gpt2  # or it wants their special tokens
    for model in (DeepseekV32Model, Gemma4Model, KimiK3Model, KimiLinearModel):
        model.set_vocab = TextModel._set_vocab_gpt2
    Gemma3Model.modify_tensors = TextModel.modify_tensors  # or it drops the spare rows
    logging.disable(logging.WARNING)
    sys.argv = [str(converter), *arguments]
    runpy.run_path(str(converter), run_name="__main__")


def convert(tools: LlamaCpp, source: Path, output: Path, kind: str, *flags: str) -> None:
    if kind not in _CONVERTER_TYPES:
        wide = source.with_suffix(".bf16")
        convert(tools, source, wide, "BF16", *flags)
        result = subprocess.run([tools.quantizer, wide, output, kind, "1"], capture_output=True)
        if result.returncode:
            raise RuntimeError(f"the quantizer failed: {result.stderr[-500:].decode()}")
        return
    arguments = [str(source), "--outfile", str(output), "--outtype", kind.lower(), *flags]
    child = multiprocessing.get_context("fork").Process(
        target=_run_converter, args=(tools.converter, [*arguments, "--model-name", "tiny"])
    )
    child.start()
    child.join()
    if child.exitcode:
        raise RuntimeError(f"the converter failed on {output}")


def _dequantized(folder: Path) -> Arrays:
    return {
        tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type)
        for path in folder.glob("*.gguf")
        for tensor in gguf.GGUFReader(path).tensors
    }


def make_gguf(
    tools: LlamaCpp, config: Config, kind: str, *flags: str, folder: Path, sides: bool = False
) -> None:
    weights = random_weights(config, trunk_shapes(config))
    weights |= random_weights(config, side_shapes(config)) if sides else {}
    convert_weights(tools, config, weights, kind, *flags, folder=folder)


def convert_weights(
    tools: LlamaCpp, config: Config, weights: Weights, kind: str, *flags: str, folder: Path
) -> None:
    weights = {name: weight for name, weight in weights.items() if "visual" not in name}
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        source, numbered = Path(scratch, "source"), Path(scratch, "numbered")
        write_checkpoint(source, config, weights)
        write_numbered(numbered, config, weights)
        convert(tools, source, folder / "model.gguf", kind, *flags)
        convert(tools, numbered, numbered / "model.gguf", "F32", *flags)
        true_weights = trace_back(weights, _dequantized(numbered), _dequantized(folder))
    write_expected(folder, config, true_weights, model=min(folder.glob("*.gguf")).name)


def ready_deepseek_v41(source: Path) -> None:
    """Adds what the converter wants and the FP8 fixture lacks."""
    config = json.loads((source / "config.json").read_text())
    config["architectures"] = ["DeepseekV41ForCausalLM"]
    config["text_config"]["n_shared_experts"] = 1
    (source / "config.json").write_text(json.dumps(config))
    # It wants a token for each row. These are one word, so one class, as the rows were.
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    tokenizer.add_tokens(["zqx", "Zqx", "zQx", "zqX", "ZQX"])
    tokenizer.save(str(source / "tokenizer.json"))


def convert_deepseek_v41(tools: LlamaCpp, folder: Path) -> None:
    """Of the FP8 fixture beside `folder`. The conversion is exact, so the logits are the same."""
    original = folder.with_name("fp8_deepseek_v41")
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(original, Path(scratch, "source"))
        ready_deepseek_v41(source)
        convert(tools, source, folder / "model.gguf", "BF16")
    facts = json.loads((original / "expected.json").read_text()) | {"model": "model.gguf"}
    (folder / "expected.json").write_text(json.dumps(facts) + "\n")
    shutil.copy(original / "expected.npy", folder)


def join_latent_projections(path: Path, config: Config) -> None:
    """Rewrites a float DeepSeek file as conversions before April 2025 were: with attn_kv_b."""
    reader, heads = gguf.GGUFReader(path, "c"), config["num_attention_heads"]
    older = {
        "deepseek2.attention.head_count_kv": heads,
        "deepseek2.attention.key_length": config["qk_nope_head_dim"] + config["qk_rope_head_dim"],
        "deepseek2.attention.value_length": config["v_head_dim"],
    }
    newer = ("_mla", "_group_count", "_group_used_count", "_gating_func", "_fast", "_slow")
    writer = gguf.GGUFWriter(path.with_suffix(".new"), "deepseek2")
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")) and not key.endswith(newer):
            writer.add_key_value(key, older.get(key, field.contents()), *field.types)
    arrays = {tensor.name: tensor.data for tensor in reader.tensors}
    for name, array in arrays.items():
        if "attn_k_b" in name:
            both = np.hstack([array.swapaxes(1, 2), arrays[name.replace("_k_b", "_v_b")]])
            writer.add_tensor(name.replace("_k_b", "_kv_b"), both.reshape(-1, both.shape[-1]))
        elif "attn_v_b" not in name:
            writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    path.with_suffix(".new").replace(path)
