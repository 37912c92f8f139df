#!/usr/bin/env python3
"""Writes a folder with a tiny language model, a random vision tower of Qwen3.5's shape as its
mmproj file, and a 1,920 x 1,080 picture. llama.cpp loads them too."""

import argparse
import shutil
import sys
from pathlib import Path

import gguf
import numpy as np

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests/support"))

from pictures import picture, png  # noqa: E402

WIDTH, INNER, HEADS, PATCH, SIDE = 1152, 4304, 16, 16, 48
MODEL, MODEL_WIDTH = ROOT / "tests/fixtures/images/gguf/tiny.gguf", 20


def add_settings(writer: gguf.GGUFWriter, blocks: int) -> None:
    writer.add_string("clip.projector_type", "qwen3vl_merger")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    sizes = {"block_count": blocks, "embedding_length": WIDTH, "feed_forward_length": INNER}
    sizes |= {"attention.head_count": HEADS, "patch_size": PATCH, "image_size": SIDE * PATCH}
    for key, size in (sizes | {"spatial_merge_size": 2, "projection_dim": MODEL_WIDTH}).items():
        writer.add_uint32(f"clip.vision.{key}", size)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for key in "image_mean", "image_std":
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)


def add_tensors(writer: gguf.GGUFWriter, blocks: int) -> None:
    noise = np.random.default_rng(0).standard_normal((4 * WIDTH) ** 2, np.float32) / 64
    halves = noise.astype(np.float16)

    def add(name: str, *shape: int, source: np.ndarray = noise) -> None:
        writer.add_tensor(name, source[: np.prod(shape)].reshape(shape))

    def add_linear(name: str, rows: int, cols: int) -> None:
        add(f"{name}.weight", rows, cols, source=halves)
        add(f"{name}.bias", rows)

    def add_norm(name: str) -> None:
        add(f"{name}.weight", WIDTH, source=np.ones(WIDTH, np.float32))
        add(f"{name}.bias", WIDTH)

    for name in "v.patch_embd.weight", "v.patch_embd.weight.1":
        add(name, WIDTH, 3, PATCH, PATCH, source=halves)
    add("v.patch_embd.bias", WIDTH)
    add("v.position_embd.weight", SIDE**2, WIDTH)
    for block in (f"v.blk.{number}" for number in range(blocks)):
        add_norm(f"{block}.ln1")
        add_linear(f"{block}.attn_qkv", 3 * WIDTH, WIDTH)
        add_linear(f"{block}.attn_out", WIDTH, WIDTH)
        add_norm(f"{block}.ln2")
        add_linear(f"{block}.ffn_up", INNER, WIDTH)
        add_linear(f"{block}.ffn_down", WIDTH, INNER)
    add_norm("v.post_ln")
    add_linear("mm.0", 4 * WIDTH, 4 * WIDTH)
    add_linear("mm.2", MODEL_WIDTH, 4 * WIDTH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--blocks", type=int, default=27)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(MODEL, args.folder)
    (args.folder / "screen.png").write_bytes(png(picture(1920, 1080)))
    writer = gguf.GGUFWriter(args.folder / "mmproj-F16.gguf", "clip")
    add_settings(writer, args.blocks)
    add_tensors(writer, args.blocks)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
