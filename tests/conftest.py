import pytest

pytest.register_assert_rewrite("program")

from program import Program  # noqa: E402


@pytest.fixture
def cli(tmp_path):
    """The program under test, with an empty home folder and no access to the hub."""
    return Program(tmp_path / "home")
