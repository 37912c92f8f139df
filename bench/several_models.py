#!/usr/bin/env python3
"""Serves several models in one memory cgroup, under mixed load with unloads and hang-ups.

Fails if the server dies or a reply differs from that of its model served alone. Also times the
return to a model that others have taken the expert cache from.
"""

import argparse
import json
import random
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from capped import cgroup, make_cold, parse_size
from client import Body, Client, listening

_KINDS = 4  # of request, for each model
_MIB = 1 << 20


def _request(name: str, kind: int) -> Body:
    prompt = random.Random(kind).choices(range(256), k=2 + 3 * kind)
    sampling = {"temperature": 1, "top_k": 0, "top_p": 1, "seed": kind, "ignore_eos": True}
    return {"model": name, "prompt": prompt, "max_tokens": 3, "logprobs": 2, **sampling}


def _reply(client: Client, name: str, kind: int) -> Any:
    """With its log-probabilities, which show a difference in the last bit."""
    return json.loads(client.ask("/v1/completions", _request(name, kind)))["choices"]


def _work_seconds(client: Client, name: str) -> float:
    """Of a reply, apart from its waits for the disk."""
    waited, start = client.metrics()["io_wait_seconds_total"], time.monotonic()
    _reply(client, name, 0)
    seconds = time.monotonic() - start
    return seconds - (client.metrics()["io_wait_seconds_total"] - waited)


def _time_going_back(client: Client, names: list[str], rounds: int) -> None:
    def experts() -> int:
        return json.loads(client.ask(f"/status/{names[0]}"))["ram"]["experts"]

    stayed, returned = [], []
    _reply(client, names[0], 0)
    for _ in range(rounds):
        stayed.append(_work_seconds(client, names[0]))
        before = experts()
        for name in names[1:]:
            _reply(client, name, _KINDS - 1)
        print(f"{names[0]} kept {experts()} of its {before} cached experts")
        returned.append(_work_seconds(client, names[0]))
    print(
        f"a reply, less its waits for the disk: {statistics.median(stayed):.2f} s if the model "
        f"was never left, {statistics.median(returned):.2f} s on going back to it"
    )


def _act(client: Client, dice: random.Random, expected: dict[str, list[Any]]) -> str:
    name, kind = dice.choice(list(expected)), dice.randrange(_KINDS)
    (action,) = dice.choices(["replies", "hang-ups", "stops", "short keep-alives"], [6, 2, 1, 1])
    if action == "replies":
        if _reply(client, name, kind) != expected[name][kind]:
            raise SystemExit(f"reply {kind} of {name} differs from its reply alone")
    elif action == "hang-ups":  # while it loads, in its prompt or among its tokens
        body = _request(name, kind) | {"max_tokens": 100, "stream": dice.random() < 0.5}
        with client.sent("/v1/completions", body):
            time.sleep(dice.uniform(0, 2))
    else:
        client.ask("/api/generate", {"model": name, "keep_alive": 0 if action == "stops" else 5})
    return action


def _soak(client: Client, expected: dict[str, list[Any]], args: argparse.Namespace) -> None:
    end = time.monotonic() + args.seconds

    def use(seed: int) -> Counter[str]:
        dice, done = random.Random(seed), Counter[str]()
        while time.monotonic() < end:
            done[_act(client, dice, expected)] += 1
            time.sleep(dice.uniform(0, 2 * args.pause))
        return done

    with ThreadPoolExecutor(args.clients) as pool:
        done = sum(pool.map(use, range(args.clients)), Counter[str]())
    busy = client.metrics()
    for name in expected:
        client.ask("/api/generate", {"model": name, "keep_alive": 0})
    print(", ".join(f"{count} {action}" for action, count in done.most_common()), end=", ")
    print(f"{busy['model_loads_total']:.0f} loads; every reply the same as from its model alone")
    print(
        f"resident: {busy['memory_peak_bytes'] / _MIB:.0f} MiB at most, "
        f"{client.metrics()['memory_bytes'] / _MIB:.0f} MiB with all unloaded"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to serve.")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--limit", type=parse_size, default="6G", help="of the cgroup")
    parser.add_argument("--seconds", type=float, default=600, help="of mixed load")
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--pause", type=float, default=0, help="a client's mean, in seconds")
    parser.add_argument("--returns", type=int, default=3, help="to time")
    parser.add_argument("--moestream", default=Path(__file__).parents[1] / "build/moestream")
    args, others = parser.parse_known_args()
    serve = [str(args.moestream), "serve", *others]
    names = [model.name.removesuffix(".gguf") for model in args.models]
    expected = {}
    with cgroup(args.limit) as group:
        for name, model in zip(names, args.models, strict=True):
            make_cold(model)
            if args.seconds:
                with listening([*serve, str(model)], group.start) as client:
                    expected[name] = [_reply(client, name, kind) for kind in range(_KINDS)]
        if len({str(replies) for replies in expected.values()}) < len(expected):
            raise SystemExit("two of the models give the same replies, so a mix-up would not show")
        with listening([*serve, *map(str, args.models)], group.start) as client:
            if args.returns:
                _time_going_back(client, names, args.returns)
            if args.seconds:
                _soak(client, expected, args)
        print(f"cgroup peak {group.peak() / _MIB:.0f} MiB of {args.limit / _MIB:.0f}")


if __name__ == "__main__":
    main()
