"""`serve --config`."""

import pytest
from program import ROOT
from serving import COMPLETIONS, serving, simple
from tiny_models import Tiny


def test_a_file_as_people_save_it(cli, tmp_path):
    Tiny("qwen3").copy(tmp_path).rename(tmp_path / "my model")
    Tiny("qwen3_moe").copy(tmp_path).rename(cli.home / "other")
    lines = [
        "\ufeff# Both",
        "model = my model  # beside this file",
        "",
        "  --model ~/other",
        "alias: 'a #1=other'",
        'api_key="se#same"',
        "ctx-size 1k",
        "max-tokens = 7\rcache-dir\u00a0=\u00a0prompts\u00a0",
        "ignore-eos",
        "preload = no",
    ]
    config = tmp_path / "serve.conf"
    config.write_bytes("\r\n".join(lines).encode())
    key = {"x-api-key": "se#same"}
    with serving(cli, [], "-n", 3, "--config", config) as server:
        server.refusal(401, "/v1/models")
        listed = server.json("/v1/models", headers=key)["data"]
        assert {m["id"]: m["max_model_len"] for m in listed} == dict.fromkeys(
            ["my model", "other", "a #1"], 1024
        )
        reply = server.json(COMPLETIONS, simple(COMPLETIONS) | {"model": "a #1"}, key)
        assert reply["usage"]["completion_tokens"] == 3
    assert (tmp_path / "prompts").is_dir()
    with serving(cli, cli.home / "other", "--config", config) as server:
        assert len(server.json("/v1/models", headers=key)["data"]) == 2


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("memroy = 2G", "did you mean memory?"),
        ("memory = lots", "such as 2.5G"),
        ("memory = # later", "needs a value"),
        ("log = maybe", "true or false"),
        ('models = ["a", "b"]', "repeat the line"),
        ('host = "a', 'end with its "'),
        ('{"port": 1}', "NAME = VALUE"),
        ("config = other.conf", "another file"),
    ],
)
def test_a_mistake_names_its_line(cli, tmp_path, line, said):
    config = tmp_path / "serve.conf"
    config.write_text(f"port = 0\n{line}\n")
    message = cli.failure("serve", "--config", config, status=2)
    assert "serve.conf, line 2: " in message and said in message


def test_the_packaged_file_works_and_a_missing_one_is_named(cli, tmp_path):
    assert "none.conf" in cli.failure("serve", "--config", tmp_path / "none.conf")
    with serving(cli, [], "--config", ROOT / "packaging/moestream.conf") as server:
        assert server.loaded() == []
