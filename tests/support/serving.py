"""Starts `moestream serve` on a free loopback port, and speaks plain HTTP to it."""

import contextlib
import http.client
import json
import socket
import time

from program import DEVICE, TIMEOUT_S

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
MESSAGES, OLLAMA_CHAT, GENERATE = "/v1/messages", "/api/chat", "/api/generate"
ROUTES = (CHAT, COMPLETIONS, RESPONSES, MESSAGES, OLLAMA_CHAT, GENERATE)

# With this context a tiny model's reply outlasts any test, and a long prompt takes minutes.
VAST = ("--ctx", 500_000)
ENDLESS = {"prompt": "a", "ignore_eos": True}


def user(content):
    return {"role": "user", "content": content}


def simple(route, text="hello", tokens=8, stream=False, **sampling):
    """The same question in any API. An unsaid `tokens` leaves the length open."""
    sampling = {"temperature": 0, "ignore_eos": True} | sampling
    if route in (OLLAMA_CHAT, GENERATE):
        body = {"options": sampling | {"num_predict": tokens}}
    else:
        body = sampling | {"max_output_tokens" if route == RESPONSES else "max_tokens": tokens}
    key = {COMPLETIONS: "prompt", GENERATE: "prompt", RESPONSES: "input"}.get(route)
    return body | {"stream": stream} | ({key: text} if key else {"messages": [user(text)]})


def events(raw):
    """The JSON values of a stream, of either kind."""
    lines = raw.decode().split("\n")
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.endswith("}")]


def _text(route, value):
    if route in (CHAT, COMPLETIONS):
        choice = (value["choices"] or [{}])[0]
        return choice.get("text") or choice.get("message", choice.get("delta", {})).get("content")
    if route in (OLLAMA_CHAT, GENERATE):
        return value["response"] if route == GENERATE else value["message"]["content"]
    if route == MESSAGES:
        return "".join(b.get("text", "") for b in value.get("content", [value.get("delta", {})]))
    if "output" in value:
        return "".join(i["content"][0]["text"] for i in value["output"] if i["type"] == "message")
    return value["delta"] if value["type"] == "response.output_text.delta" else None


def reply_text(route, raw):
    return "".join(_text(route, value) or "" for value in events(raw))


def until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.005)


class Server:
    def __init__(self, process):
        self.process = process
        line = process.stdout.readline()
        assert line, process.stderr.read()
        self.url = json.loads(line)["url"]
        self.context = json.loads(line).get("context")
        self.port = int(self.url.rsplit(":", 1)[1])

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, TIMEOUT_S))

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), TIMEOUT_S)

    @contextlib.contextmanager
    def sent(self, path, body=None, headers=None, method=None):
        """A connection with the request on its way; leaving the block hangs up."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        with self.connect() as connection:
            connection.request(
                method or ("GET" if body is None else "POST"), path, data, headers or {}
            )
            yield connection

    def ask(self, *request, **options):
        """The response, with its whole body as `data`."""
        with self.sent(*request, **options) as connection:
            response = connection.getresponse()
            response.data = response.read()
        return response

    def raw(self, *request, **options):
        response = self.ask(*request, **options)
        assert response.status == 200, response.data
        return response.data

    def json(self, *request, **options):
        return json.loads(self.raw(*request, **options).decode())

    def text(self, route, body):
        return reply_text(route, self.raw(route, body))

    def refusal(self, status, path, *request, **options):
        """The message of an error, which must have the status and the shape of its API."""
        response = self.ask(path, *request, **options)
        assert response.status == status, response.data
        assert response.headers["Content-Type"] == "application/json"
        body = json.loads(response.data.decode())
        if path.startswith("/api/"):
            assert list(body) == ["error"] and isinstance(body["error"], str)
            return body["error"]
        if path.startswith(MESSAGES):
            assert body["type"] == "error" and set(body["error"]) == {"type", "message"}
        else:
            assert set(body["error"]) == {"message", "type", "param", "code"}
        return body["error"]["message"]

    def metrics(self):
        lines = self.raw("/metrics").decode().splitlines()
        pairs = (line.split() for line in lines if not line.startswith("#"))
        return {name.removeprefix("moestream_"): float(value) for name, value in pairs}

    def loaded(self):
        return sorted(model["name"] for model in self.json("/api/ps")["models"])

    def wait_for(self, **wanted):
        until(lambda: wanted.items() <= self.metrics().items())


@contextlib.contextmanager
def serving(cli, model, *options):
    """Serves a model, or a list of them. The server must then stop cleanly, which under a
    sanitizer means without a finding."""
    models = model if isinstance(model, list) else [model]
    fixed = ("--port", 0, "--json", "--device", DEVICE, "--threads", 1)
    with cli.start("serve", *models, *fixed, *options) as process:
        yield Server(process)
        if process.poll() is None:
            process.terminate()
            log = process.communicate(timeout=TIMEOUT_S)[1]
            assert process.returncode == 0, log.decode(errors="replace")
        assert process.returncode <= 0, process.stderr.read().decode(errors="replace")
