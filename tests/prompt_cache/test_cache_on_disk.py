"""What the prompt cache leaves on a disk, and the commands that show and clear it."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from program import PROGRAM, ROOT, TIMEOUT_S, id_list
from serving import COMPLETIONS, serving
from tiny_models import Tiny

DEMO, TINY = ROOT / "models/demo", Tiny("qwen3").path
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("options", [(), ("--prompt-cache", "off")])
def test_a_piped_chat_leaves_nothing(cli, options):
    cli.output("chat", DEMO, "--max-tokens", 2, *options, stdin=b"my password is X\n")
    assert not files(cli.home)


def test_entries_are_listed_by_model_and_cleared(cli):
    assert cli.json("cache", "list") == {"entries": 0, "bytes": 0, "models": []}
    cli.output("cache", "clear")
    assert not list(cli.home.iterdir())
    for model in DEMO, TINY:
        cli.generate(model, range(3, 80), 1, "--prompt-cache", "disk")
    folder = cli.home / ".cache/moestream/prompts"
    sizes = [path.stat().st_size for path in files(folder)]
    listed = cli.json("cache", "list")
    assert (listed["entries"], listed["bytes"]) == (len(sizes), sum(sizes))
    assert {model["model"] for model in listed["models"]} == {str(DEMO), str(TINY)}
    assert str(DEMO) in cli.output("cache", "list", "--cache-dir", folder).decode()
    (folder / "notes.txt").write_text("mine")
    assert cli.json("cache", "clear") == {"bytes": sum(sizes)}
    assert files(folder) == [folder / "notes.txt"]
    assert "list or clear" in cli.failure("cache", "purge", status=2)


def test_a_small_disk_keeps_its_margin_and_the_newest_entries(cli, tmp_path):
    mount = f"mount -t tmpfs -o size=3m tmpfs {tmp_path}"
    if subprocess.run([*PRIVATE_MOUNTS, "sh", "-c", mount], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    run = f"{PROGRAM} run {DEMO} --device cpu -n 1 --json --cache-dir {tmp_path}/cache --ids"
    prompts = [id_list(range(first, first + 8)) for first in (10, 20, 30, 40, 50, 60, 70, 70)]
    script = "; ".join([mount, *(f"{run} {ids}" for ids in prompts), f"stat -fc %a {tmp_path}"])
    done = subprocess.run(
        [*PRIVATE_MOUNTS, "sh", "-ec", script],
        env=cli.env,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
        check=True,
    )
    *_, repeated, free_blocks = done.stdout.splitlines()
    assert int(free_blocks) * 4096 >= (3 << 20) // 10
    assert '"cached_tokens":7' in repeated
    assert "its disk is nearly full" in done.stdout


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs /dev/shm")
def test_a_folder_in_ram_keeps_to_the_budget_and_says_so_once(cli):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        options = ("--cache-dir", folder, "--memory", "160M", "--ctx", 512)
        with serving(cli, DEMO, *options) as server:
            for first in range(3, 40):
                server.text(COMPLETIONS, {"prompt": [first, 5, 6], "max_tokens": 1})
            server.process.terminate()
            log = server.process.communicate(timeout=TIMEOUT_S)[1].decode()
        held = sum(path.stat().st_size for path in files(Path(folder)))
    assert 0 < held <= (160 << 20) // 16
    assert log.count("prompt cache: its folder is in RAM") == 1
