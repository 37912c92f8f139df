import pytest
from program import Program
from scripted_model import random_model, scripted_model
from serving import serving

SCRIPT = [
    "<think>",
    "Let me ",
    "see.",
    "</think>",
    "It may ",
    "rain <b>☂</b>.",
    "<tool_call>",
    '\n{"name": "weather", "arguments": {"city": "Zürich"}}\n',
    '</tool_call>\n<tool_call>\n{"name": "files__patch", "arguments": {"input": "+a\\n"}}\n',
    "</tool_call>",
]


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("random"))


@pytest.fixture(scope="session")
def talker(tmp_path_factory):
    """A model that always thinks, speaks and makes two calls."""
    return scripted_model(tmp_path_factory.mktemp("scripted"), SCRIPT)


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    with serving(Program(tmp_path_factory.mktemp("home")), model, "--ctx", 2048) as running:
        yield running


@pytest.fixture(scope="module")
def scripted(talker, tmp_path_factory):
    with serving(Program(tmp_path_factory.mktemp("home")), talker) as running:
        yield running
