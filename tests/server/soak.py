"""Too long for every run, so it is not collected: `pytest -s tests/server/soak.py`."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from program import SANITIZED
from serving import CHAT, OLLAMA_CHAT, ROUTES, reply_text, serving, simple

REQUESTS, CLIENTS, KINDS = 2000, 16, 120
BUDGET = 96 << 20


TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
EXTRAS = {
    CHAT: [{}, {"logprobs": True, "top_logprobs": 5}, {"tools": [TOOL]}, {"stop": ["q", "e "]}],
    OLLAMA_CHAT: [{}, {"think": False}],
}


def made_up(dice, seed):
    route = dice.choice(ROUTES)
    # Some share a prefix, which the prompt cache will find.
    text = "Once more. " * dice.choice([0, 0, 0, 8]) + "".join(
        dice.choices("abc é☂\n", k=dice.choice([2, 2, 10, 60]))
    )
    body = simple(route, text + ".", dice.randint(2, 16), temperature=1.5, seed=seed)
    return route, body | dice.choice(EXTRAS.get(route, [{}]))


def test_soak(cli, model):
    dice = random.Random(7)
    kinds = [made_up(dice, seed) for seed in range(KINDS)]
    with serving(cli, model, "--parallel", 1, "--prompt-cache", "off") as server:
        alone = [server.text(route, body) for route, body in kinds]
    assert len(set(alone)) > KINDS * 0.8

    def client(number):
        own = random.Random(number)
        kind = own.randrange(KINDS)
        route, body = kinds[kind]
        with server.sent(route, body | {"stream": own.random() < 0.5}) as connection:
            if number % 10 == 0:
                time.sleep(own.random() * 0.03)
                return
            response = connection.getresponse()
            assert (response.status, reply_text(route, response.read())) == (200, alone[kind])

    options = ("--expert-cache", 12, "--chunk", 64)
    # A sanitizer's own memory is in no budget.
    options += () if SANITIZED else ("--memory", BUDGET)
    memory = []
    with serving(cli, model, *options) as server, ThreadPoolExecutor(CLIENTS) as pool:
        for first in range(0, REQUESTS, REQUESTS // 10):
            list(pool.map(client, range(first, first + REQUESTS // 10)))
            server.wait_for(requests_running=0, requests_waiting=0, connections=1)
            memory.append(server.metrics()["memory_bytes"] / 2**20)
        metrics = server.metrics()
    print("\nMiB after each tenth:", *(f"{size:.1f}" for size in memory))
    print({name: value for name, value in metrics.items() if name.startswith(("requ", "memo"))})
    assert metrics["requests_failed_total"] == metrics["requests_refused_total"] == 0
    assert metrics["requests_abandoned_total"] > 0
    if not SANITIZED:
        assert metrics["memory_peak_bytes"] <= BUDGET
        assert memory[-1] < memory[4] + 1
