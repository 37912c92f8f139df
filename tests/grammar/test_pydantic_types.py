"""The schema of every kind of pydantic field is accepted, and a random model keeps to it."""

import collections
import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import pathlib
import re
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import pydantic as p
from serving import CHAT, serving, simple
from tiny_models import Tiny


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(p.BaseModel, frozen=True):
    kind: Literal["cat"]
    indoors: bool = False


class Node(p.BaseModel):
    kind: Literal["node"]
    next: "Node | None" = None


def field(kind, **constraints):
    return Annotated[kind, p.Field(**constraints)]


# pydantic takes whatever fits the schemas of these.
SPELLED_OUT = [
    *[bool, int, float, str, bytes, None, Any, Color, Literal[1, "a", None], int | str | None],
    *[list[int], tuple[int, str], tuple[bool, ...], collections.deque[int], dict[str, int]],
    *[set[int], set[str], frozenset[Color], set[Cat], field(set[bool], min_length=2)],
    *[field(dict[str, bool], min_length=2, max_length=3), dict[Color, int]],
    *[field(int, multiple_of=5, gt=0), field(float, multiple_of=0.1, ge=0, le=9), p.NegativeFloat],
    *[field(str, pattern=r"^\d{3}$"), field(str, min_length=1, max_length=3), pathlib.Path],
    *[datetime.date, datetime.time, datetime.datetime, datetime.timedelta, p.AwareDatetime],
    *[uuid.UUID, p.UUID1, p.UUID4, p.UUID7, ipaddress.IPv4Address, ipaddress.IPv6Address],
    *[
        p.IPvAnyAddress,
        p.IPvAnyInterface,
        p.SecretStr,
        Node,
        field(Cat | Node, discriminator="kind"),
    ],
]
# These have rules that their schemas do not state.
LOOSER = [
    *[decimal.Decimal, field(decimal.Decimal, max_digits=5, decimal_places=2), fractions.Fraction],
    *[complex, p.HttpUrl, p.AnyUrl, p.IPvAnyNetwork, p.ByteSize, p.Base64Str, p.Json[int]],
    *[re.Pattern, p.PastDate, p.JsonValue, dict[field(str, pattern="^a"), int], dict[int, bool]],
]


def test_every_field_type(cli):
    checker = jsonschema.FormatChecker(["date", "ipv4", "ipv6", "uuid"])
    with serving(cli, Tiny("qwen3_moe").path) as server:
        closing = [server.json("/tokenize", {"content": mark})["tokens"][0] for mark in '"]}']
        sampling = {"temperature": 2, "ignore_eos": False, "logit_bias": dict.fromkeys(closing, 6)}
        for kind in SPELLED_OUT + LOOSER:
            model = p.create_model("Form", value=(kind, ...))
            schema = model.model_json_schema()
            wanted = {"type": "json_schema", "json_schema": {"name": "form", "schema": schema}}
            ask = simple(CHAT, tokens=300, response_format=wanted, **sampling)
            replies = (server.json(CHAT, ask | {"seed": seed})["choices"][0] for seed in range(20))
            finished = (r["message"]["content"] for r in replies if r["finish_reason"] == "stop")
            for text in (next(finished), next(finished)):
                jsonschema.validate(json.loads(text), schema, format_checker=checker)
                if kind in SPELLED_OUT:
                    model.model_validate_json(text)
