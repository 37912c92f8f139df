"""What `cmake --install` and `cpack` make of the build, used from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from program import PROGRAM, ROOT
from tiny_models import Tiny

BUILD = PROGRAM.parent
CACHE = BUILD / "CMakeCache.txt"
MODEL = Tiny("qwen3_moe")
UNIT = "usr/lib/systemd/system/moestream.service"

pytestmark = pytest.mark.skipif(
    sys.platform != "linux"
    or not CACHE.exists()
    or "MOE_SANITIZE:STRING=\n" not in CACHE.read_text(),
    reason="needs a Linux build folder without sanitizers",
)


def output(*words, **options):
    return subprocess.check_output(words, text=True, errors="replace", timeout=300, **options)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("install")
    # A component has a manifest of its own; after `sudo cmake --install`, the usual one is root's.
    output("cmake", "--install", BUILD, "--component", "main", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "prefix")


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.glob("**/libmoestream.so"))


def test_the_library_exports_the_header_and_nothing_else(prefix, library):
    header = (prefix / "include/moestream.h").read_text()
    declared = re.findall(r"^MOE_API [^(]*?(\w+)\(", header, re.MULTILINE)
    exported = output("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert sorted(exported) == sorted(declared)
    assert re.search(r"SONAME +libmoestream\.so\.1\n", output("objdump", "-p", library))


def assert_example_runs(cli, example, **env):
    reply = subprocess.check_output([example, MODEL.path, "Once upon"], env=cli.env | env)
    alike = cli.output("run", MODEL.path, "--raw", "-p", "Once upon", "-n", 32, "--device", "auto")
    assert reply.strip() == alike.strip() != b""


def test_the_example_builds_with_pkg_config(cli, prefix, library, tmp_path):
    env = os.environ | {"PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    flags = output("pkg-config", "--cflags", "--libs", "moestream", env=env).split()
    source = prefix / "share/doc/moestream/examples/complete.c"
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    output("cc", *strict, source, *flags, "-o", tmp_path / "complete")
    assert_example_runs(cli, tmp_path / "complete", LD_LIBRARY_PATH=str(library.parent))
    version = output("pkg-config", "--modversion", "moestream", env=env)
    assert output(prefix / "bin/moestream", "--version") == f"moestream {version}"


def test_the_example_builds_with_cmake(cli, prefix, tmp_path):
    output("cmake", "-S", ROOT / "examples", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", tmp_path)
    assert_example_runs(cli, tmp_path / "complete")


def test_the_man_page_has_every_command_and_option(cli, prefix):
    page = (prefix / "share/man/man1/moestream.1").read_text().replace(r"\-", "-")
    commands = re.findall(r"^  (\w+) ", cli.output("--help").decode(), re.MULTILINE)
    assert "run" in commands
    for command in commands:
        options = re.findall(r"--[a-z-]+", cli.output(command, "--help").decode())
        assert [word for word in (command, *options) if rf"\fB{word}\fP" not in page] == []


@pytest.mark.parametrize(
    ("words", "offered"),
    [("ru", "run"), ("run m --memo", "--memory"), ("run m --io = pr", "pread")],
)
def test_bash_completes(prefix, words, offered):
    script = """. "$0/share/bash-completion/completions/moestream"
        COMP_WORDS=(moestream "$@") COMP_CWORD=$#
        _moestream "$0/bin/moestream"; echo "${COMPREPLY[@]}" """
    assert output("bash", "-c", script, prefix, *words.split()) == f"{offered}\n"


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs Debian's tools")
def test_the_package_runs_and_does_not_need_mpi(cli, tmp_path):
    # With Ninja as the generator, CPack does not first go through the whole build again.
    quick = ("-D", "CPACK_DEBIAN_COMPRESSION_TYPE=zstd", "-D", "CPACK_CMAKE_GENERATOR=Ninja")
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path, *quick)
    (package,) = tmp_path.glob("moestream_*.deb")
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert "libjson-c" in depends
    assert "mpi" not in depends
    output("dpkg-deb", "--extract", package, tmp_path)
    for file in ("man/man1/moestream.1.gz", "doc/moestream/copyright"):
        assert (tmp_path / "usr/share" / file).is_file()
    for file in output("dpkg-deb", "--info", package, "conffiles").split():
        assert f"--config {file}\n" in (tmp_path / UNIT).read_text()
        assert (tmp_path / file.lstrip("/")).is_file()
    demo = tmp_path / "usr/share/moestream/demo"
    run = ("run", demo, "-p", "Hello", "-n", "8", "--temperature", "0", "--device", "cpu")
    packaged = subprocess.check_output([tmp_path / "usr/bin/moestream", *run], env=cli.env)
    assert packaged == cli.output(*run)
