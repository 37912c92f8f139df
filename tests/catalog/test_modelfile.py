"""An Ollama model's parameters, system message and Go template."""

import json
import sys

import gguf
import pytest
from program import FIXTURES
from serving import serving
from stores import add_to_ollama

GGUF = FIXTURES / "gguf_qwen3_f32/model.gguf"
CHAT = [
    {"role": "system", "content": "S"},
    {"role": "user", "content": "a"},
    {"role": "user", "content": "b"},
    {"role": "assistant", "content": "c"},
    {"role": "user", "content": "d"},
]
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}


def with_template(path, template):
    reader = gguf.GGUFReader(GGUF)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.architecture", "tokenizer.chat_template")):
            item = field.types[-1] if len(field.types) > 1 else None
            writer.add_key_value(name, field.contents(), field.types[0], item)
    if template:
        writer.add_chat_template(template)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def create(cli, tmp_path):
    cli.env["OLLAMA_MODELS"] = str(tmp_path / "ollama")

    def create(jinja=None, **layers):
        weights = with_template(tmp_path / "model.gguf", jinja)
        return add_to_ollama(
            tmp_path / "ollama", "registry.ollama.ai/library/m/latest", weights, **layers
        )

    return create


def request(cli, messages, **more):
    (cli.home / "request.json").write_text(json.dumps({"messages": messages} | more))
    return "--request", cli.home / "request.json"


def prompt(cli, messages, model="m", **more):
    return cli.output("template", model, *request(cli, messages, **more)).decode()


# Each prompt follows from Go's text/template and from the data that Ollama documents.
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (
            "{{- range .Messages }}<{{ .Role }}>\n{{ .Content }}\n{{- end }} <assistant>\n",
            "<system>\nS<user>\na\n\nb<assistant>\nc<user>\nd <assistant>\n",
        ),
        (
            "{{ if .System }}[{{ .System }}]{{ end }}U:{{ .Prompt }} A:{{ .Response }}</s>",
            "[S]U:a\n\nb A:c</s>U:d A:",
        ),
        ('{{ printf "%s%%%d" .Prompt 2 }}', "a\n\nb%2cd%2"),
        ('{{/* no reply */}}"{{ .Prompt }}\\', '"a\n\nb\\c"d\\'),
        (
            "{{ $n := 0 }}{{ range $i, $m := .Messages }}"
            '{{ if eq .Role "system" "tool" }}{{ continue }}{{ end }}{{ $n = $i }}'
            "{{ $last := eq (len (slice $.Messages $i)) 1 }}"
            '{{ if and $last (ne $m.Role "assistant") }}!{{ else if not (gt $i 1) }}1{{ else }}-'
            "{{ end }}{{ else }}none{{ end }}{{ $n }}"
            "{{ (index .Messages 0).Content | print `\\` }}",
            "1-!3\\S",
        ),
        (
            "{{ with .Messages }}{{ len . }}{{ end }}{{ range .Tools }} {{ .Function }}"
            " {{ json .Function.Name }}{{ end -}} \n {{ .Think }}",
            '4 {"name":"f","parameters":{"type":"object"}} "f"false',
        ),
    ],
)
def test_a_go_template_gives_ollamas_prompt(cli, create, template, expected):
    create(template=template)
    assert prompt(cli, CHAT, tools=[TOOL]) == expected


def test_which_template_is_used(cli, create):
    for jinja, template, config, expected in [
        ("jinja", "go{{ .Prompt }}", None, "god"),
        ("jinja{{ tools or '' }}", "go{{ .Prompt }}", None, "jinja"),
        ("jinja", "go{{ .Prompt }}", {"renderer": "built-in"}, "jinja"),
        ("jinja", '{{ printf "%q" .Prompt }}', None, "jinja"),
    ]:
        create(jinja, template=template, config=config)
        assert prompt(cli, CHAT[-1:]) == expected
    create(template='{{ printf "%q" .Prompt }}')
    assert 'cannot be translated at "printf' in cli.failure("template", "m", *request(cli, CHAT))


def test_the_modelfile_applies_in_place_and_packed(cli, create, tmp_path):
    jinja = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
    blob = create(jinja)
    hot = {"temperature": 5, "top_k": 3, "repeat_penalty": 1.5}
    flags = ("--temperature", 5, "--top-k", 3, "--repetition-penalty", 1.5)
    plain = cli.generate(blob, [5, 6], 12, "--seed", 1, *flags)
    stop = plain["text"][len(plain["text"]) // 2 :]
    examples = [{"role": "user", "content": "x"}, {"role": "assistant", "content": "y"}]
    create(jinja, params=hot | {"stop": [stop]}, system='Be "so"', messages=examples)
    cli.output("pack", "m", "-o", tmp_path / "packed")
    for model in "m", tmp_path / "packed":
        reply = cli.generate(model, [5, 6], 12, "--seed", 1)
        assert (reply["text"], reply["finish_reason"]) == (plain["text"].split(stop)[0], "stop")
        assert prompt(cli, CHAT[-1:], model) == 's:Be "so";u:x;a:y;u:d;'
        assert prompt(cli, CHAT[:2], model) == "s:S;u:x;a:y;u:a;"


@pytest.mark.parametrize(
    ("write", "most"),
    [
        (lambda n: "{{ if .Messages }}" * n + "x" + "{{ end }}" * n, 32),
        (lambda n: "{{ if " + "(" * n + ".Messages" + ")" * n + " }}x{{ end }}", 32),
        (lambda n: "".join(f"{{{{ $a{i} := .Messages }}}}" for i in range(n)) + "x", 128),
        (lambda n: "{{ if and" + " .Messages" * n + " }}x{{ end }}", 16),
    ],
    ids=["blocks", "parentheses", "variables", "arguments"],
)
def test_the_limits_of_a_go_template(cli, create, write, most):
    create(template=write(most))
    assert prompt(cli, CHAT) == "x"
    create(template=write(most + 1))
    assert f"more than {most} " in cli.failure("template", "m", *request(cli, CHAT))


def test_a_long_conversation_fits_a_running_models_allowance(cli, create):
    create(template="{{ range .Messages }}{{ .Content }};{{ end }}")
    with serving(cli, "m", "--ctx", 256) as server:
        tokens = server.json("/tokenize", {"messages": CHAT[1:4] * 600})["tokens"]
        assert server.json("/detokenize", {"tokens": tokens})["content"] == "a\n\nb;c;" * 600


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_config_that_cannot_be_read_is_no_model_without_a_renderer(cli, create):
    blobs = create("embedded", template="placeholder", config={"renderer": "qwen3"}).parent
    assert prompt(cli, CHAT) == "embedded"
    config = next(path for path in blobs.iterdir() if b"renderer" in path.read_bytes())
    config.unlink()
    config.symlink_to("/proc/self/mem")  # a regular file whose reads fail, even for root
    assert str(config) in cli.failure("template", "m", *request(cli, CHAT))
