"""Lays models out as other programs keep them."""

import hashlib
import json

MEDIA_TYPE = "application/vnd.ollama.image."


def add_to_ollama(store, path, gguf, config=None, **layers):
    """`path` is HOST/NAMESPACE/NAME/TAG. Returns the blob of the weights."""

    def blob(content):
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        digest = hashlib.sha256(content).hexdigest()
        (store / "blobs").mkdir(parents=True, exist_ok=True)
        (store / "blobs" / f"sha256-{digest}").write_bytes(content)
        return {"digest": f"sha256:{digest}", "size": len(content)}

    contents = ({"model": gguf.read_bytes()} if gguf else {}) | layers
    listed = [{"mediaType": MEDIA_TYPE + kind} | blob(data) for kind, data in contents.items()]
    manifest = store / "manifests" / path
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"config": blob(config or {}), "layers": listed}))
    return store / "blobs" / listed[0]["digest"].replace(":", "-")
