"""The real `ollama` program, LangChain and lm-eval. Not part of the usual suite:

    pip install langchain-ollama langchain-openai 'lm-eval[api]'
    pytest tests/server/real_clients.py

Each that is missing is skipped. They are pointed only at the server that the test starts.
"""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from mock_hub import MockHub
from program import ROOT, TIMEOUT_S
from serving import COMPLETIONS, serving
from test_embeddings import EXPECTED, F32, TEXTS, embedder, unit
from tiny_models import Tiny

DEMO = ROOT / "models/demo"
GREEDY = ("--temperature", 0, "-n", 12)


@pytest.mark.skipif(not shutil.which("ollama"), reason="ollama is not on the PATH")
def test_the_ollama_program(cli):
    def ollama(*words, status=0):
        env = cli.env | {"OLLAMA_HOST": server.url, "OLLAMA_NO_CLOUD": "1"}
        how = {"env": env, "stdin": subprocess.DEVNULL, "timeout": TIMEOUT_S}
        done = subprocess.run(["ollama", *words], capture_output=True, text=True, **how)
        assert done.returncode == status, done.stderr
        print(f"$ ollama {' '.join(words)}\n{done.stdout}")
        return done

    def first_column(command):
        return [line.split()[0] for line in ollama(command).stdout.splitlines()[1:]]

    expected = cli.json("run", DEMO, "-p", "Hello", *GREEDY)["text"].split()
    with MockHub() as hub:
        for name in "org/one", "org/two":
            hub.add(name, DEMO)
        hub.bytes_per_second = 8 << 20
        cli.env |= {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
        with serving(cli, [DEMO, Tiny("qwen3").path], *GREEDY, "--idle", 600) as server:
            assert first_column("list") == ["demo", "qwen3"] and first_column("ps") == []
            assert "qwen3_5_moe" in ollama("show", "demo").stdout
            assert ollama("run", "demo", "Hello").stdout.split() == expected
            assert "minutes from now" in ollama("ps").stdout
            ollama("run", "qwen3:latest", "Hello", "--keepalive", "3h")
            assert first_column("ps") == ["demo", "qwen3"] and "hours" in ollama("ps").stdout
            ollama("stop", "demo")
            assert first_column("ps") == ["qwen3"]

            progress = ollama("pull", "hf.co/org/one").stderr
            assert "100%" in progress and "success" in progress
            assert ollama("run", "hf.co/org/two", "Hello").stdout.split() == expected  # pulls it
            assert first_column("list") == ["demo", "qwen3", "org/one", "org/two"]
            assert "hub id" in ollama("run", "nothing", "Hello", status=1).stderr
            assert "moestream rm" in ollama("rm", "org/one", status=1).stderr


def test_langchain_embeds_and_batches_on_one_port(cli, tmp_path):
    by_openai = pytest.importorskip("langchain_openai")
    by_ollama = pytest.importorskip("langchain_ollama")
    folder = embedder(tmp_path, {"pooling_mode": "lasttoken"}, "Normalize")
    vectors, prompts = unit(EXPECTED["vectors"]["lasttoken"]), ["The list", "import", "A class"]
    with serving(cli, [DEMO, folder], *F32) as server:
        where = {"base_url": f"{server.url}/v1", "api_key": "none"}
        # Otherwise it sends the ids of OpenAI's tokenizer.
        as_text = {"check_embedding_ctx_length": False}
        for embeddings in (
            by_openai.OpenAIEmbeddings(model=folder.name, **as_text, **where),
            by_ollama.OllamaEmbeddings(
                model=folder.name, base_url=server.url, validate_model_on_init=True
            ),
        ):
            assert abs(embeddings.embed_documents(TEXTS) - vectors).max() < 1e-4

        def alone(*options):
            return [
                cli.json("run", DEMO, "-p", p, *GREEDY, *F32, *options)["text"] for p in prompts
            ]

        greedy = {"model": "demo", "temperature": 0, "max_tokens": 12}
        assert by_openai.OpenAI(**greedy, **where).batch(prompts) == alone("--raw")
        replies = by_openai.ChatOpenAI(**greedy, **where).batch(prompts)
        assert [reply.content.strip() for reply in replies] == [text.strip() for text in alone()]


def test_lm_evals_log_likelihoods_are_those_of_score(cli, tmp_path):
    pytest.importorskip("lm_eval")
    rows = [
        {"context": "Return the length of the", "choices": ["list", "purple idea"], "gold": 0},
        {"context": "A module can be", "choices": ["seven", "imported by name"], "gold": 1},
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {"task": "local", "dataset_path": "json", "test_split": "train"}
    task |= {"dataset_kwargs": {"data_files": str(tmp_path / "rows.jsonl")}}
    task |= {"output_type": "multiple_choice", "doc_to_text": "context", "doc_to_target": "gold"}
    task |= {"doc_to_choice": "choices", "metric_list": [{"metric": "acc"}]}
    (tmp_path / "local.yaml").write_text(json.dumps(task))
    with serving(cli, [DEMO, Tiny("qwen3").path]) as server:
        model = f"model=demo,base_url={server.url}{COMPLETIONS},tokenizer={DEMO}"
        command = [sys.executable, "-m", "lm_eval", "--model", "local-completions"]
        command += ["--model_args", model, "--tasks", tmp_path / "local.yaml", "--batch_size", "4"]
        command += ["--log_samples", "--output_path", tmp_path / "out"]
        subprocess.run(command, env=cli.env | {"HF_DATASETS_OFFLINE": "1"}, check=True)
    (samples,) = tmp_path.glob("out/**/samples_*.jsonl")
    for row, line in zip(rows, samples.read_text().splitlines(), strict=True):
        for choice, (figure, _) in zip(
            row["choices"], json.loads(line)["filtered_resps"], strict=True
        ):
            context, ids = (
                json.loads(cli.output("tokenize", DEMO, "-p", text))
                for text in (row["context"], f"{row['context']} {choice}")
            )
            logits = cli.logits(DEMO, ids).astype(np.float64)
            logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
            expected = sum(logprobs[i - 1, ids[i]] for i in range(len(context), len(ids)))
            print(figure, expected)
            assert float(figure) == pytest.approx(expected, abs=1e-5)
