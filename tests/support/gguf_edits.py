"""Rewrites a GGUF fixture as another converter would have written it."""

import gguf


class Gguf:
    """`keys` maps a name to (value, *types), and `tensors` a name to (data, type).

    A tensor of a type that the gguf package does not know has int8 data, and its shape third.
    """

    def __init__(self, path):
        reader = gguf.GGUFReader(path, "c")
        fields = {key: f for key, f in reader.fields.items() if not key.startswith("GGUF.")}
        self.keys = {key: (field.contents(), *field.types) for key, field in fields.items()}
        self.architecture = self.keys.pop("general.architecture")[0]
        self.tensors = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}

    def get(self, key):
        return self.keys[f"{self.architecture}.{key}"][0]

    def set(self, key, value):
        """Whole numbers, or lists of them; None removes the key."""
        name, kinds = f"{self.architecture}.{key}", gguf.GGUFValueType
        array = (kinds.ARRAY,) if isinstance(value, list) else ()
        self.keys[name] = (value, *array, kinds.UINT32)
        if value is None:
            del self.keys[name]

    def write(self, path):
        writer = gguf.GGUFWriter(path, self.architecture)
        for key, entry in self.keys.items():
            writer.add_key_value(key, *entry)
        for name, (data, kind, *shape) in self.tensors.items():
            writer.add_tensor(name, data, *shape, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path
