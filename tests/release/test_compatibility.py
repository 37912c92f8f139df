"""What the first release gave its users still holds; test_old_program.c runs its header."""

import json
import re
import subprocess
from pathlib import Path

from program import ROOT

OLD = Path(__file__).with_name("0.1.0")
HEADER = re.sub(r"//.*", "", (OLD / "moestream.h").read_text())


def layout_facts():
    """C expressions for every constant, and for where each field lies and how large it is."""
    for body in re.findall(r"enum \{(.*?)\}", HEADER, re.DOTALL):
        yield from re.findall(r"MOE_\w+", body)
    for body, struct in re.findall(r"typedef struct \{(.*?)\} (\w+);", HEADER, re.DOTALL):
        for line in body.split(";"):
            callback = re.findall(r"\(\*(\w+)\)", line)
            for field in callback or re.findall(r"(\w+)(?:\[\d+\])?(?:,|$)", line):
                yield f"offsetof({struct}, {field})"
                yield f"sizeof((({struct} *)0)->{field})"
    # These are allocated by the caller without a size, or are indexed as arrays.
    yield from ("sizeof(moe_error)", "sizeof(moe_watcher)", "sizeof(moe_logprob)")


def test_no_field_constant_or_prototype_has_changed(tmp_path):
    prototypes = "\n".join(re.findall(r"^MOE_API [^;]*;", HEADER, re.MULTILINE))
    prints = "\n".join(f'printf("{fact} %zu\\n", (size_t){fact});' for fact in layout_facts())
    source = tmp_path / "layout.c"
    source.write_text(
        f"#include <moestream.h>\n#include <stdio.h>\n{prototypes}\nint main(void) {{{prints}}}"
    )

    def layout(include):
        subprocess.run(["cc", f"-I{include}", source, "-o", tmp_path / "layout"], check=True)
        return subprocess.check_output(tmp_path / "layout", text=True).splitlines()

    old = layout(OLD)
    assert "offsetof(moe_options, memory) 8" in old
    assert layout(ROOT / "include") == old


def test_its_saved_chat_opens_whole(cli, tmp_path):
    lines = f"/load {OLD / 'chat.json'}\nAnd then?\n/save {tmp_path / 'again'}"
    cli.output("chat", OLD / "packed", "--max-tokens", 2, stdin=lines.encode())
    before = json.loads((OLD / "chat.json").read_bytes())["messages"]
    after = json.loads((tmp_path / "again").read_bytes())["messages"]
    assert after[:-1] == [*before, {"role": "user", "content": "And then?"}]
