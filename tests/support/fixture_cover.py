"""A few fixtures that between them have every block and weight type: a greedy set cover.

What a fixture has is read from its files, so a new one joins by itself if it brings anything new.
"""

import json
import re

import gguf
import tensor_files


def _weight_types(config):
    """MLX, GPTQ and the like keep the meaning of a tensor's bits in the config."""
    if isinstance(config, dict):
        keys = ("quant_method", "quant_algo", "format", "mode", "bits", "num_bits")
        if named := [str(config[key]) for key in keys if key in config]:
            yield "type " + "/".join(named)
        for value in config.values():
            yield from _weight_types(value)


def _block(tensor):
    """A name without its numbers, such as "self_attn.kv_b_proj", where it says which block runs."""
    found = re.search(r"layers\.\d+\.(\w+(\.[a-z]\w*)?)\.", tensor)
    return {f"block {found[1]}"} if found and "vis" not in tensor else set()


def features(folder):
    found = set()
    for path in folder.glob("*.gguf"):
        try:
            found |= {f"type {tensor.tensor_type.name}" for tensor in gguf.GGUFReader(path).tensors}
        except ValueError:  # a type that the gguf package does not know
            found.add(f"type of {folder.name}")
    for path in folder.glob("*.safetensors"):
        for name, tensor in tensor_files.read(path).items():
            found |= {f"type {tensor.dtype}"} | _block(name)
    if (path := folder / "config.json").exists():
        found |= set(_weight_types(json.loads(path.read_text())))
    return found


def cover(folders):
    """The names of the chosen folders."""
    has = {folder.name: features(folder) for folder in sorted(folders)}
    missing, chosen = set().union(*has.values()), []
    while missing:
        chosen.append(max(has, key=lambda name: len(has[name] & missing)))
        missing -= has[chosen[-1]]
    return sorted(chosen)
