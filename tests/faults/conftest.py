import shutil

import pytest
from faults import FAULTY
from mock_hub import MockHub
from program import Program, error_line
from tiny_models import Tiny


@pytest.fixture
def cli(tmp_path, injector):
    program = Program(tmp_path / "home", FAULTY)
    program.env |= injector.env
    return program


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def survives(cli, injector, out):
    """Sweeps a command. `result` reduces its output, and what it left in `out`, to be compared.

    With `reruns`, the command must then succeed on top of whatever a failure left there.
    """

    def check(*args, result=bytes, stdin=b"", prepare=lambda: None, reruns=False):
        def attempt():
            shutil.rmtree(out, ignore_errors=True)
            prepare()
            return cli.call(*args, stdin=stdin)

        def judge(ended):
            if ended.returncode:
                assert ended.returncode == 1, ended.stderr.decode(errors="replace")
                line = error_line(ended.stderr)
                assert injector.names_the_cause(line), line
            else:
                assert result(ended.stdout) == expected
            if reruns:
                assert result(cli.output(*args, stdin=stdin)) == expected

        usual = attempt()
        assert usual.returncode == 0, usual.stderr
        expected = result(usual.stdout)
        cli.env["FAULT_STUTTER"] = "1"
        stuttered = attempt()
        del cli.env["FAULT_STUTTER"]
        assert stuttered.returncode == 0, stuttered.stderr
        assert result(stuttered.stdout) == expected
        injector.sweep(attempt, judge)

    return check


@pytest.fixture
def hub(cli, out):
    with MockHub() as mock:
        mock.add("org/model", Tiny("qwen3_moe").path)
        mock.redirect = True
        del cli.env["HF_HUB_OFFLINE"]
        cli.env |= {"HF_ENDPOINT": mock.url, "HF_HOME": str(out / "hub"), "no_proxy": "*"}
        yield mock
