#!/usr/bin/env python3
"""Writes a GGUF file of a real model's shape, with random weights, that llama.cpp also loads."""

import math
import os
import re
import sys
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

sys.path.insert(0, str(Path(__file__).parent.parent / "tools"))

import made_up_tokenizer as tokenizer
import workloads
from gguf_layouts import LAYOUTS, Layout
from model_configs import END_OF_TEXT, TURN_END
from random_blocks import random_blocks
from random_file import Fill, append_fills, normal

_IQ_TYPES = [kind.name for kind in Type if kind.name.startswith("IQ")]
_NEVER_QUANTIZED = re.compile(r"gate_inp|bias|_conv\.|_clip|_query|_ctrl_")


def _tensor_type(name: str, layout: Layout, mix: str) -> Type:
    """The type that llama-quantize picks, given no importance matrix; an IQ type is used alone."""
    shape, layers = layout.shapes[name], layout.keys["block_count"]
    if len(shape) == 1 or _NEVER_QUANTIZED.search(name):
        return Type.F32
    if mix == "MXFP4_MOE":
        return Type.MXFP4 if "_exps" in name else Type.Q8_0
    whole_blocks = shape[-1] % gguf.QK_K == 0
    if name == ("output.weight" if "output.weight" in layout.shapes else "token_embd.weight"):
        return Type.Q6_K if whole_blocks else Type.Q8_0
    if mix == "Q4_0":
        return Type.Q4_0
    if mix in _IQ_TYPES:
        return Type[mix] if whole_blocks else Type.IQ4_NL
    wider = False
    if "ffn_down" in name or "attn_v." in name:
        layer, eighth = int(name.split(".")[1]), layers // 8
        wider = not eighth <= layer < 7 * layers // 8 or (layer - eighth) % 3 == 2
    if not whole_blocks:
        return Type.Q8_0 if wider else Type.Q5_0
    return Type.Q6_K if wider else Type.Q4_K


def _mean_and_rms(name: str, layout: Layout, out_gain: float) -> tuple[float, float]:
    """See workloads.py. Where a norm follows a block, that norm's weight is the block's gain."""
    shape, scales_embedding = layout.shapes[name], layout.architecture == "gemma4"
    if name.endswith(".bias"):
        return 0, 0.01 * out_gain
    if scales_embedding and re.search(r"post_(attention|ffw)_norm\.", name):
        return out_gain, 0.05 * out_gain
    # Through a tied LM head, a final norm of one sign would make every token predict itself.
    if "_query" in name or (name == "output_norm.weight" and "output.weight" not in layout.shapes):
        return 0, 1
    if len(shape) == 1 or "_clip" in name:
        return 1, 0.05
    if name == "token_embd.weight" and not scales_embedding:
        return 0, 1
    inputs = shape[-2] if "attn_k_b" in name else shape[-1]
    return 0, (out_gain if re.search(r"attn_output|ffn_down|_ctrl_[fg]", name) else 1) / inputs**0.5


def _fill(name: str, layout: Layout, kind: Type, out_gain: float) -> Fill:
    values, size = gguf.GGML_QUANT_SIZES[kind]
    mean, rms = _mean_and_rms(name, layout, out_gain)
    draw = partial(normal, mean, rms) if kind == Type.F32 else partial(random_blocks, kind, rms)
    return Fill(name, math.prod(layout.shapes[name]) // values, size, draw)


def _describe_model(writer: gguf.GGUFWriter, layout: Layout) -> None:
    for key, value in layout.keys.items():
        kind = (
            gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        )
        writer.add_key_value(f"{layout.architecture}.{key}", value, kind)


def _describe_tokenizer(writer: gguf.GGUFWriter, rows: int) -> None:
    tokens, merges = tokenizer.vocabulary(rows)
    special, padding = len(tokenizer.SPECIAL_TOKENS), range(len(tokens), rows)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(tokenizer.GGUF_PRE_TOKENIZER)
    writer.add_token_list(tokens + [f"[PAD{id}]" for id in padding])
    writer.add_token_merges(merges)
    writer.add_token_types(
        [gguf.TokenType.CONTROL] * special
        + [gguf.TokenType.NORMAL] * (len(tokens) - special)
        + [gguf.TokenType.UNUSED] * len(padding)
    )
    writer.add_bos_token_id(END_OF_TEXT)
    writer.add_eos_token_id(TURN_END)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.CHAT_TEMPLATE)


def main() -> None:
    parser = workloads.argument_parser(__doc__, LAYOUTS)
    parser.add_argument(
        "--type",
        choices=["Q4_0", "Q4_K_M", "MXFP4_MOE", *_IQ_TYPES],
        type=str.upper,
        help="default: MXFP4_MOE for gpt-oss, and else Q4_0",
    )
    args = parser.parse_args()
    layout = LAYOUTS[args.model](args.layers) if args.layers else LAYOUTS[args.model]()
    mix = args.type or ("MXFP4_MOE" if args.model.startswith("gpt-oss") else "Q4_0")

    # The file has its full size from the start, so it takes its name only when it is whole.
    unfinished = args.output.with_suffix(".partial")
    writer = gguf.GGUFWriter(unfinished, layout.architecture)
    writer.add_name(f"{args.model}-random")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{mix}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _describe_model(writer, layout)
    _describe_tokenizer(writer, layout.tokens)
    fills = []
    for name, shape in layout.shapes.items():
        kind = _tensor_type(name, layout, mix)
        fill = _fill(name, layout, kind, args.out_gain)
        writer.add_tensor_info(name, shape, np.dtype(np.float32), fill.size, raw_dtype=kind)
        fills.append(fill)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    alignment = gguf.GGUF_DEFAULT_ALIGNMENT
    if args.hollow:
        sizes = [unfinished.stat().st_size, *(fill.size for fill in fills)]
        os.truncate(unfinished, sum(size + -size % alignment for size in sizes))
    else:
        append_fills(unfinished, fills, args.seed, alignment)
    unfinished.replace(args.output)
    print(f"{args.output}: {args.output.stat().st_size / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
