"""Embeddings, against sentence-transformers' (tools/make_embedding_vectors.py)."""

import json
from pathlib import Path

import numpy as np
import ollama
import openai
import pytest
from gguf_edit import with_metadata
from serving import COMPLETIONS, serving, simple
from tiny_models import Tiny, edit_json

EXPECTED = json.loads(Path(__file__).with_name("embeddings.json").read_text())
TEXTS, EMBEDDINGS = EXPECTED["texts"], "/v1/embeddings"
F32 = ("--precision", "f32", "--chunk", 16)


def embedder(parent, pooling, *modules):
    """As such models are published: the trunk alone, without an LM head."""

    def trunk(tensors):
        return {name[6:]: tensor for name, tensor in tensors.items() if name.startswith("model.")}

    folder = Tiny("qwen3").rewrite(parent, trunk)
    edit_json(folder / "config.json", tie_word_embeddings=False)
    types = [
        f"sentence_transformers.models.{name}" for name in ("Transformer", "Pooling", *modules)
    ]
    (folder / "modules.json").write_text(json.dumps([{"type": name} for name in types]))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


def vectors(server, **fields):
    return np.array([item["embedding"] for item in server.json(EMBEDDINGS, fields)["data"]])


def unit(rows):
    return np.array(rows) / np.linalg.norm(rows, axis=-1, keepdims=True)


@pytest.mark.parametrize("mode", EXPECTED["vectors"])
def test_each_pooling_gives_the_oracles_vectors(cli, tmp_path, mode):
    folder = embedder(
        tmp_path, {"pooling_mode": mode}, *["Normalize"] * EXPECTED["normalized"][mode]
    )
    with serving(cli, folder, *F32) as server:
        assert abs(vectors(server, input=TEXTS) - EXPECTED["vectors"][mode]).max() < 1e-4


def test_the_clients_get_them_from_a_packed_model(cli, tmp_path):
    flags = {"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
    cli.output("pack", embedder(tmp_path, flags, "Normalize"), "-o", tmp_path / "packed")
    expected = np.array(EXPECTED["vectors"]["lasttoken"])
    with serving(cli, tmp_path / "packed", *F32, "--ctx", 200) as server:
        with openai.OpenAI(base_url=server.url + "/v1", api_key="none") as client:
            made = client.embeddings.create(model="m", input=TEXTS, dimensions=8)  # as base64
        assert abs([item.embedding for item in made.data] - unit(expected[:, :8])).max() < 1e-4
        client = ollama.Client(server.url)
        assert abs(client.embed("m", TEXTS).embeddings - expected).max() < 1e-4
        assert abs(client.embeddings("m", TEXTS[1]).embedding - expected[1]).max() < 1e-4
        assert client.show("m").capabilities == ["embedding"]

        ids = server.json("/tokenize", {"content": TEXTS[1]})["tokens"]
        assert (vectors(server, input=ids) == vectors(server, input=[TEXTS[1], ids])).all()
        assert client.embed("m", "~" * 300).embeddings == client.embed("m", "~" * 200).embeddings
        assert "300 tokens > 200" in server.refusal(400, EMBEDDINGS, {"input": ["a", "~" * 300]})
        for wrong in None, "", ["a", 5], [[277]]:
            server.refusal(400, EMBEDDINGS, {"input": wrong})
        assert "only embeddings" in server.refusal(400, COMPLETIONS, simple(COMPLETIONS))
    assert not list(cli.home.glob(".cache/moestream/prompts/**/*.*"))


@pytest.mark.parametrize(
    ("pooling", "modules", "named"),
    [({"pooling_mode_max_tokens": True}, [], "max_tokens"), ({}, ["Dense"], "Dense")],
)
def test_what_is_not_run_is_named(cli, tmp_path, pooling, modules, named):
    with serving(cli, embedder(tmp_path, pooling, *modules)) as server:
        assert named in server.refusal(400, EMBEDDINGS, {"input": "a"})


def test_a_model_that_wants_its_input_as_a_chat_is_refused(cli, tmp_path):
    settings = embedder(tmp_path, {}) / "sentence_bert_config.json"
    settings.write_text(json.dumps({"modality_config": {"text": {}, "message": {}}}))
    with serving(cli, settings.parent) as server:
        assert "'message'" in server.refusal(400, EMBEDDINGS, {"input": "a"})


def test_a_gguf_file_with_a_dense_module_is_refused(cli, tmp_path):
    dense = {"dense_2.weight": np.ones((4, 32), np.float32)}
    source, pooling = Tiny("gguf_qwen3_f32").path, {"qwen3.pooling_type": 1}
    with serving(cli, with_metadata(source, tmp_path / "model.gguf", pooling, dense)) as server:
        assert "Dense module" in server.refusal(400, EMBEDDINGS, {"input": "a"})


def test_a_chat_model_gives_none(server):
    assert "no embedding model" in server.refusal(400, "/api/embed", {"input": "a"})
