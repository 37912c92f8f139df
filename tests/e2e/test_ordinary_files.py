"""Files as editors, other programs and other systems leave them give the clean result."""

import json
import shutil

import pytest
from ordinary import BOM, RARE, resaved
from tiny_models import Tiny, each, edit_json


def reply(cli, model, *options):
    options = options or ("-p", "Hé 12")
    return cli.json("run", model, "--max-tokens", 6, "--threads", 1, "--seed", 1, *options)["ids"]


@each("deepseek_v3", "fp8_deepseek_v41", "granitemoe", "llama", "mlx_qwen3_moe_mixed", "qwen4_exp")
def test_settings_saved_on_windows(cli, tmp_path, tiny):
    model = tiny.copy(tmp_path)
    for path in model.glob("*.json"):
        value = json.loads(path.read_text())
        if path.name == "generation_config.json":
            value |= dict.fromkeys(("temperature", "top_k", "top_p", "do_sample"))
        elif path.name == "config.json":
            value = dict.fromkeys(("quantization_config", "rope_scaling", "text_config")) | value
        path.write_bytes(resaved(value))
    for path in model.glob("*.jinja"):
        path.write_bytes(BOM + path.read_bytes() + b"\r\n")
    assert reply(cli, model) == reply(cli, tiny.path)
    assert cli.hashes(model, tiny.ids[:9]) == cli.hashes(tiny.path, tiny.ids[:9])


@each("qwen3_moe", "gguf_qwen3_moe_split")
def test_linked_read_only_folder_with_an_awkward_name(cli, tmp_path, tiny):
    home = tmp_path / "mes modèles, 100% [é] "
    blobs, snapshot = home / "blobs", home / "snapshots/main"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    for i, path in enumerate(tiny.folder.iterdir()):
        shutil.copy(path, blobs / str(i))
        (blobs / str(i)).chmod(0o444)
        (snapshot / path.name).symlink_to(f"../../blobs/{i}")
    (snapshot / "README.md").symlink_to("nowhere")
    (home / "link").symlink_to(snapshot)
    model = home / "link" / tiny.path.relative_to(tiny.folder)
    snapshot.chmod(0o555)
    before = snapshot.stat().st_mtime_ns
    expected = reply(cli, tiny.path)
    assert reply(cli, model, "-p", "Hé 12", "--cache-dir", home / "cache é") == expected
    cli.output("pack", model, "-o", home / "packed é")
    assert reply(cli, home / "packed é") == expected
    assert snapshot.stat().st_mtime_ns == before  # for root, whom no mode stops


@pytest.mark.parametrize(
    "name", ["config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja"]
)
def test_link_to_a_deleted_blob_is_named(cli, tmp_path, name):
    path = Tiny("mlx_qwen3_moe_mixed").copy(tmp_path) / name
    path.unlink()
    path.symlink_to("../blobs/gone")
    assert name in cli.failure("run", path.parent, "-p", "Hi", "--max-tokens", 1)


def test_prompt_file(cli, tmp_path):
    model, path = Tiny("qwen3").path, tmp_path / "ma requête.txt"
    path.write_bytes(BOM + "Hé\r\n12".encode())
    assert reply(cli, model, "--raw", "--file", path) == reply(cli, model, "--raw", "-p", "Hé\n12")
    for encoding in ("latin-1", "utf-16"):
        path.write_text("Hé", encoding)
        assert f"{path} is not valid UTF-8" in cli.failure("run", model, "--file", path)


def test_request(cli, tmp_path):
    unsaid = dict.fromkeys(("tools", "chat_template_kwargs", "add_generation_prompt"))
    (tmp_path / "r").write_bytes(
        resaved({"messages": [{"role": "user", "content": RARE}]} | unsaid)
    )
    prompt = cli.output("template", Tiny("qwen3").path, "--request", tmp_path / "r").decode()
    assert prompt == f"<|im_start|>user\n{RARE}<|im_end|>\n<|im_start|>assistant\n"


def test_schema(cli, tmp_path):
    schema = {"type": "array", "items": {"const": RARE}, "minItems": 1, "maxItems": 1, "enum": None}
    (tmp_path / "s").write_bytes(resaved(schema))
    text = cli.output("run", Tiny("qwen3").path, "-p", "Hi", "--json-schema", tmp_path / "s")
    assert json.loads(text) == [RARE]


def test_saved_chat(cli, tmp_path):
    chat = {"version": 1, "messages": [{"role": "user", "content": RARE}]}
    (tmp_path / "a").write_bytes(resaved(chat))
    commands = f"/load {tmp_path / 'a'}\r\n/save {tmp_path / 'b'}\r\n"
    cli.output("chat", Tiny("qwen3").path, stdin=commands.encode())
    assert json.loads((tmp_path / "b").read_text()) == chat


def test_escaped_token(cli, tmp_path):
    path = Tiny("qwen3").copy(tmp_path) / "tokenizer.json"
    added = json.loads(path.read_text())["added_tokens"]
    edit_json(path, added_tokens=[*added, added[0] | {"id": 277, "content": RARE}])
    count = len(json.loads(path.read_text())["model"]["vocab"])
    assert json.loads(cli.output("tokenize", path.parent, "-p", RARE)) == [count]


def test_mistake_after_the_vocabulary_is_located(cli, tmp_path):
    path = Tiny("qwen3").copy(tmp_path) / "tokenizer.json"
    text = json.dumps(json.loads(path.read_text()), indent=1)[:-1] + "?"
    path.write_text(text)
    place = f"at byte {len(text) - 1}, in line {len(text.splitlines())}:"
    assert place in cli.failure("tokenize", path.parent, "-p", "Hi")


@pytest.mark.parametrize("value", [1.5, "0,9"])
def test_bad_sampling_default_names_its_file_unless_overridden(cli, tmp_path, value):
    model = Tiny("qwen3").copy(tmp_path)
    edit_json(model / "generation_config.json", top_p=value)
    said = f"generation_config.json sets top_p to {json.dumps(value)}"
    assert said in cli.failure("run", model, "-p", "Hi")
    assert reply(cli, model, "-p", "Hé 12", "--top-p", 1) == reply(cli, Tiny("qwen3").path)


def test_template_in_another_encoding(cli, tmp_path):
    model = Tiny("qwen3").copy(tmp_path)
    (model / "chat_template.jinja").write_text("a\nVoilà", "latin-1")
    assert "jinja: line 2: the text is not UTF-8" in cli.failure("run", model, "-p", "Hi")


def test_a_single_file_outranks_shards_as_in_transformers(cli, tmp_path):
    tiny = Tiny("llama")
    model = shutil.copytree(tiny.path, tmp_path / "model")
    shard, weights = "model-00001-of-00001.safetensors", (model / "model.safetensors").read_bytes()
    (model / shard).write_bytes(weights[:-4096] + bytes(4096))
    index = {"weight_map": {"model.norm.weight": shard}}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))
    assert cli.hashes(model, tiny.ids) == cli.hashes(tiny.path, tiny.ids)


def test_an_adapter_is_refused_by_name(cli, tmp_path):
    model = shutil.copytree(Tiny("llama").path, tmp_path / "model")
    (model / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    (model / "adapter_model.safetensors").write_bytes(b"")
    assert "adapter_model.safetensors" in cli.failure("run", model, "--ids", 5)
