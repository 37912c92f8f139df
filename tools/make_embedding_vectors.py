"""Writes tests/server/embeddings.json: what sentence-transformers makes of the qwen3 fixture."""

import json
from pathlib import Path

from sentence_transformers import SentenceTransformer, models

ROOT = Path(__file__).resolve().parent.parent
TEXTS = ["a", "The sky is blue.", "Zürich, 12 ☂." * 6]


def embed(mode: str, normalize: bool) -> list[list[float]]:
    # Plain text, as for published models; a new module would apply the chat template.
    plain = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
    fixture = str(ROOT / "tests/fixtures/qwen3")
    trunk = models.Transformer(
        fixture, modality_config=plain, module_output_name="token_embeddings"
    )
    trunk.tokenizer.pad_token = trunk.tokenizer.eos_token
    modules = [trunk, models.Pooling(trunk.get_embedding_dimension(), pooling_mode=mode)]
    model = SentenceTransformer(modules=modules + [models.Normalize()] * normalize, device="cpu")
    vectors = model.float().encode(TEXTS, batch_size=1)
    return [[round(float(value), 6) for value in vector] for vector in vectors]


if __name__ == "__main__":
    modes = {"lasttoken": True, "mean": False, "cls": True, "weightedmean": False}
    vectors = {mode: embed(mode, normalize) for mode, normalize in modes.items()}
    expected = {"texts": TEXTS, "normalized": modes, "vectors": vectors}
    (ROOT / "tests/server/embeddings.json").write_text(json.dumps(expected) + "\n")
