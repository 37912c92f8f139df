"""Blocks of ggml's weight types with random codes, scaled to a given size."""

import struct
from functools import cache

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from random_file import random_bytes

_SAMPLE_BLOCKS = 512


def _set_scales(kind: Type, blocks: np.ndarray, scale: float) -> None:
    half: np.uint16 = np.float16(scale).view(np.uint16)
    if kind == Type.Q4_K:  # every 6-bit scale and minimum is 1
        scales = struct.pack("<2e", scale, 7.5 * scale) + b"\x01" * 8 + b"\x11" * 4
        blocks[:, :16] = np.frombuffer(scales, np.uint8)
    elif kind == Type.MXFP4:
        blocks[:, 0] = 127 + round(np.log2(scale))
    elif kind == Type.IQ1_M:  # the top nibbles of the last four words
        words: np.ndarray = blocks.view(np.uint16)[:, -4:]
        words[:] = words & 0x0FFF | half >> np.arange(0, 16, 4, dtype=np.uint16) << 12
    else:
        if kind == Type.Q6_K:
            blocks[:, 192:208] = 1
        # Some types' codes are off centre, which a scale of random sign cancels.
        word: np.ndarray = blocks.view(np.uint16)[:, -1 if kind == Type.Q6_K else 0]
        word[:] = word & 0x8000 | half


def _draw(kind: Type, scale: float, rng: np.random.Generator, count: int) -> np.ndarray:
    blocks = random_bytes(rng, count * gguf.GGML_QUANT_SIZES[kind][1]).reshape(count, -1)
    _set_scales(kind, blocks, scale)
    return blocks


@cache
def _unscaled_rms(kind: Type) -> float:
    values = gguf.dequantize(_draw(kind, 1.0, np.random.default_rng(0), _SAMPLE_BLOCKS), kind)
    return float(np.sqrt(np.mean(np.square(values))))


def random_blocks(kind: Type, rms: float, rng: np.random.Generator, count: int) -> np.ndarray:
    """`count` rows of bytes, whose weights have a mean of 0 and the size `rms`."""
    return _draw(kind, rms / _unscaled_rms(kind), rng, count)
