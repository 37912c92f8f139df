"""Fixtures written by mlx-lm's converter."""

import contextlib
import io
import json
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
import mlx_lm
import numpy as np
from conversion_trace import Arrays, numbered_weights, trace_back, write_numbered
from hub_layout import logit_count, trunk_shapes
from made_up_tokenizer import write_tokenizer
from model_configs import Config
from oracle import write_expected
from tensor_files import write_json
from tiny_checkpoint import Weights, random_weights, write_checkpoint


def dequantize(stored: dict[str, Any], settings: Any) -> Arrays:
    arrays = {}
    for name, array in stored.items():
        module = name.removesuffix(".weight")
        if (scales := stored.get(f"{module}.scales")) is not None:
            own = settings.get(module, settings)
            biases = stored.get(f"{module}.biases")
            if biases is not None:  # or MLX would do the arithmetic in 16 bits
                scales, biases = scales.astype(mx.float32), biases.astype(mx.float32)
            array = mx.dequantize(
                array,
                scales,
                biases,
                group_size=own["group_size"],
                bits=own["bits"],
                mode=own.get("mode", "affine"),
                dtype=mx.float32,
            )
        arrays[name] = np.array(array.astype(mx.float32))
    return arrays


def dequantized(folder: Path, file: str = "model.safetensors") -> Arrays:
    stored: Any = mx.load(str(folder / file))
    return dequantize(stored, json.loads((folder / "config.json").read_text()).get("quantization"))


def convert_folder(source: Path, **options: Any) -> Path:
    output = source.with_suffix(".mlx")
    with contextlib.redirect_stdout(io.StringIO()):
        mlx_lm.convert(str(source), str(output), **options)
    return output


def tidy_conversion(folder: Path) -> None:
    (folder / "README.md").unlink()
    for name in ("tokenizer.json", "model.safetensors.index.json"):  # indentation doubles them
        content = json.loads((folder / name).read_bytes())
        text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        (folder / name).write_text(text + "\n", encoding="utf-8")


def make_mlx(config: Config, folder: Path, **options: Any) -> None:
    weights = random_weights(config, trunk_shapes(config))
    if config["model_type"] in ("qwen3_next", "granitemoehybrid"):  # their A_log is narrowed too
        weights = {name: weight.bfloat16() for name, weight in weights.items()}
    with tempfile.TemporaryDirectory() as scratch:
        source, numbered = Path(scratch, "source"), Path(scratch, "numbered")
        write_checkpoint(source, config, weights)
        write_numbered(numbered, config, weights)
        shutil.move(convert_folder(source, quantize=True, **options), folder)
        places = dequantized(convert_folder(numbered, dtype="float32"))
    tidy_conversion(folder)
    write_expected(folder, config, trace_back(weights, places, dequantized(folder)))


def convert_with_mlx_vlm(source: Path, weights: Weights, folder: Path) -> Weights:
    """The steps of mlx-vlm's converter, without the processor, which wants the real tokenizer.

    Returns the values that `weights`, which are some of those in `source`, have in the result.
    """
    from mlx_vlm.quant_utils import quantize_model
    from mlx_vlm.utils import load_model, save_weights

    config = json.loads((source / "config.json").read_text())
    model: Any = load_model(source, strict=False)  # the tower is left out
    numbered = {name: mx.array(w.float().numpy()) for name, w in numbered_weights(weights).items()}
    model.vision_tower = SimpleNamespace(sanitize=lambda tensors: tensors)
    places = {name: np.array(array) for name, array in model.sanitize(numbered).items()}
    model.vision_tower = None
    if kept := getattr(model.config, "quantization", None):  # of weights that came quantized
        config["quantization"] = kept
    predicate = getattr(model.language_model, "quant_predicate", None)
    model, converted = quantize_model(model, config, 32, 4, quant_predicate=predicate)
    save_weights(folder, model)
    write_json(folder / "config.json", converted)
    write_tokenizer(folder, logit_count(config), "text_config" in config)
    return trace_back(weights, places, dequantized(folder))


def make_mlx_vlm(config: Config, folder: Path) -> None:
    weights = random_weights(config, trunk_shapes(config))
    with tempfile.TemporaryDirectory() as scratch:
        write_checkpoint(Path(scratch, "source"), config, weights)
        rounded = convert_with_mlx_vlm(Path(scratch, "source"), weights, folder)
    write_expected(folder, config, rounded)
