import os
import re
from pathlib import Path

import pytest
from tiny_models import Tiny


def test_it_agrees_with_the_system_and_leaves_nothing_behind(cli):
    found = cli.json("doctor")
    assert list(cli.home.iterdir()) == []
    assert found["disk"]["path"] == str(cli.home.resolve())
    assert found["disk"]["bytes_s"] > 0
    assert found["disk"]["direct_io"] == (found["disk"]["io"] in ("io_uring", "pread"))
    memory = found["memory"]
    assert memory["total_bytes"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert 0 < memory["available_bytes"] <= memory["total_bytes"]
    assert (found["gpu"]["name"] is None) != (found["gpu"]["note"] is None)
    assert "moe_options" not in str(found)
    plan = cli.json("plan", Tiny("llama").path, "--device", "cpu")
    assert found["cpu"]["isa"] == plan["ram"]["processor"]
    assert found["cpu"]["cores"] == plan["threads"]
    modes = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    assert (memory["huge_pages"] == "absent") != modes.exists()


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs a folder that root cannot write")
def test_a_disk_that_cannot_be_measured_leaves_the_rest(cli):
    report = cli.output("doctor", "/proc/version").decode()
    assert re.search(r"Disk speed +not measured: cannot create /proc/", report)
    assert re.search(r"Instruction set +\w+", report)


def test_a_missing_path_is_named(cli):
    assert "no/such" in cli.failure("doctor", "no/such")
