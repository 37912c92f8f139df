"""Random blocks of ggml's weight types, with the values that they stand for."""

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType


def decode_q2_0(blocks):
    codes = blocks[:, 2:, None] >> np.arange(0, 8, 2, dtype=np.uint8) & 3
    return (codes.reshape(-1, 64) - np.float32(1)) * blocks[:, :2].copy().view(np.float16)


def decode_q1_0(blocks):
    signs = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little") * np.float32(2) - 1
    return signs * blocks[:, :2].copy().view(np.float16)


def decode_e4m3(blocks):
    codes = blocks.astype(np.uint16)
    halves = ((codes & 128) << 8 | (codes & 127) << 7).view(np.float16)
    return np.where(codes & 127 == 127, np.nan, halves * np.float32(256))


# Id, bytes and decoder of the types that the gguf package cannot yet decode. format_encodings
# holds the engine to ggml's own decoders of these.
NEWER = {
    "Q1_0": (41, 18, decode_q1_0),
    "Q2_0": (42, 18, decode_q2_0),
    "F8_E4M3": (43, 1, decode_e4m3),
}


def block_pool(name, random, factor=1):
    """The type's id, and those of many random blocks whose weights are of a usual size.

    They come as bytes and as values. `factor` is what the tensor's scale will multiply those by.
    """
    if name in NEWER:
        number, size, decode = NEWER[name]
    else:
        number, size = Type[name].value, gguf.GGML_QUANT_SIZES[Type[name]][1]

        def decode(blocks):
            return gguf.dequantize(blocks, Type[name])

    blocks = random.integers(0, 256, (3000, size), np.uint8)
    with np.errstate(all="ignore"):
        values = decode(blocks)
        largest = np.abs(values).max(axis=1) * factor
    usual = (largest > 0.005) & (largest < 0.3)
    return number, blocks[usual], values[usual].astype(np.float32)
