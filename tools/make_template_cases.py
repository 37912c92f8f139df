"""Renders tools/template_cases.txt with transformers' jinja2 into tests/template/cases.json."""

import json
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

ROOT = Path(__file__).resolve().parent.parent

VARIABLES = {
    "word": "héllo😀界",
    "numbers": [0, -1, 2.0, 1e21, 1.5e-7, 0.1, 2**63 - 1, 2**64 - 1, -(2**63)],
    "messages": [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello", "name": "bot"},
        {"role": "user", "content": "Bye"},
    ],
    "tool": {"name": "météo", "items": [1, None, True], "pop": 3, "nested": {"z": {}, "a": "<b>"}},
}


def render(template: str) -> str | None:
    """The text, or None if jinja2 throws."""
    try:
        return str(_compile_jinja_template(template).render(**VARIABLES))
    except Exception:
        return None


def main() -> None:
    lines = (ROOT / "tools/template_cases.txt").read_text(encoding="utf-8").split("\n")
    templates = [
        line.replace("␊", "\n").replace("␍", "\r")
        for line in lines
        if line and not line.startswith("#")
    ]
    cases = ",\n".join(json.dumps([t, render(t)], ensure_ascii=False) for t in templates)
    variables = json.dumps(VARIABLES, ensure_ascii=False)
    (ROOT / "tests/template/cases.json").write_text(
        f'{{"variables": {variables},\n"cases": [\n{cases}\n]}}\n', encoding="utf-8"
    )


if __name__ == "__main__":
    main()
