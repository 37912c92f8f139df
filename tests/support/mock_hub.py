"""A loopback mock of the Hugging Face hub that serves folders and misbehaves on request.

with MockHub() as hub:
    hub.add("org/name", folder)
    hub.drops = [1000]
    subprocess.run([...], env=hub.environment(tmp_path))
"""

import hashlib
import json
import math
import os
import re
import threading
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

LARGE = (".safetensors", ".gguf", ".bin")  # kept in Git LFS, so known by their SHA-256


@dataclass
class Request:
    origin: str  # "hub" or "cdn"
    method: str
    path: str
    headers: dict  # with names in lower case
    file: str | None = None  # set if the answer was this file's contents
    sent: int = 0


@dataclass
class Snapshot:
    commit: str
    paths: dict = field(default_factory=dict)
    entries: dict = field(default_factory=dict)  # as listed; a test may falsify them


def describe(name, path):
    size = path.stat().st_size
    large = name.endswith(LARGE)
    digest = hashlib.sha256() if large else hashlib.sha1(b"blob %d\0" % size)
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    entry = {"type": "file", "path": name, "size": size, "oid": digest.hexdigest()}
    if large:
        entry["lfs"] = {"oid": entry["oid"], "size": size, "pointerSize": 134}
        entry["oid"] = hashlib.sha1(digest.digest()).hexdigest()
    return entry


class MockHub:
    def __init__(self):
        self.requests = []
        self.repositories = {}

        # Each is used up, one item for each answer that it applies to.
        self.refusals = []  # (status, headers), for any request
        self.file_refusals = []  # the same, for requests of large files
        self.drops = []  # bytes of a large file after which the connection closes
        self.stalls = []  # bytes of a large file after which it goes silent

        self.ranges = "honour"  # or "ignore", or "200": honoured, but with that status
        self.corrupt = set()  # names of files served with their last byte changed
        self.access = "public"  # or "gated" or "private", which need `token`
        self.token = "hf_mock"
        self.page_size = 1000
        self.pages_on_cdn = False  # whether later pages are on the second origin
        self.redirect = False  # whether large files are
        self.bytes_per_second = None  # of each connection
        self.give_out_after = None  # the offset in a large file from which it is refused
        self.pause_after = None  # and from which it is held back, for as long as this is set
        self.longest_range = None  # the CDN refuses more of a file at once, or no Range at all
        self.signature_uses = None  # requests that a signed address is good for
        self.quorum = 0  # ranges of 1 MiB or more stall until so many have been under way at once

        self.signed = Counter()  # the uses of each signature so far
        self.sending, self.most_at_once = set(), 0

        self.closing = threading.Event()
        self.servers = [Server(self, "hub"), Server(self, "cdn")]
        self.url, self.cdn_url = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)

    def __enter__(self):
        for server in self.servers:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def add(self, repository, folder, revision="main"):
        """Publishes the folder as a commit, and points the revision at it."""
        paths = {
            path.relative_to(folder).as_posix(): path
            for path in sorted(Path(folder).rglob("*"))
            if path.is_file()
        }
        entries = {name: describe(name, path) for name, path in paths.items()}
        snapshot = Snapshot(hashlib.sha1(json.dumps(entries).encode()).hexdigest(), paths, entries)
        revisions = self.repositories.setdefault(repository, {})
        revisions[revision] = revisions[snapshot.commit] = snapshot
        return snapshot

    def environment(self, home, **extra):
        """This process's environment, with the hub here and its cache under `home`."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if not re.match(r"HF_|HUGGING|TRANSFORMERS_OFFLINE|\w+_proxy$", name, re.IGNORECASE)
        }
        return kept | {"HF_ENDPOINT": self.url, "HF_HOME": str(home)} | extra

    def downloads(self, name=None):
        """The requests that were answered with a file's contents, or with that file's."""
        return [r for r in self.requests if r.file and name in (None, r.file)]


class Server(ThreadingHTTPServer):
    def __init__(self, hub, origin):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub, self.origin = hub, origin


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def start(self, status, headers, length=0):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": length}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_json(self, value, headers):
        body = json.dumps(value).encode()
        self.start(200, {"Content-Type": "application/json", **headers}, len(body))
        self.wfile.write(body)

    def refuse(self, status, code):
        self.start(status, {"X-Error-Code": code})

    def do_GET(self):
        hub = self.hub = self.server.hub
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.record = Request(self.server.origin, self.command, self.path, headers)
        hub.requests.append(self.record)
        if hub.refusals:
            return self.start(*hub.refusals.pop(0))

        path = urlsplit(self.path).path
        route = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?()", path)
        route = route or re.fullmatch(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)", path)
        if not route:
            return self.start(404, {})
        repository, action, revision, name = (unquote(part or "") for part in route.groups())
        allowed = (
            hub.access == "public"
            or self.server.origin == "cdn"
            or headers.get("authorization") == f"Bearer {hub.token}"
        )
        if repository not in hub.repositories or (hub.access == "private" and not allowed):
            return self.refuse(404 if "authorization" in headers else 401, "RepoNotFound")
        snapshot = hub.repositories[repository].get(revision or "main")
        if not snapshot:
            return self.refuse(404, "RevisionNotFound")
        if action == "tree":
            return self.send_page(snapshot)
        if action != "resolve":
            siblings = [{"rfilename": name} for name in snapshot.entries]
            return self.send_json(
                {"id": repository, "sha": snapshot.commit, "siblings": siblings}, {}
            )
        if not allowed:
            return self.refuse(403 if "authorization" in headers else 401, "GatedRepo")
        if name not in snapshot.paths:
            return self.start(
                404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": snapshot.commit}
            )
        return self.resolve(snapshot, name)

    do_HEAD = do_GET

    def send_page(self, snapshot):
        hub, address = self.hub, urlsplit(self.path)
        folders = sorted({name.rpartition("/")[0] for name in snapshot.paths} - {""})
        entries = [{"type": "directory", "path": f, "size": 0, "oid": "0" * 40} for f in folders]
        entries += snapshot.entries.values()
        first = int(parse_qs(address.query).get("cursor", ["0"])[0])
        end, headers = first + hub.page_size, {}
        if end < len(entries):
            base = hub.cdn_url if hub.pages_on_cdn else hub.url
            headers["Link"] = f'<{base}{address.path}?recursive=true&cursor={end}>; rel="next"'
        self.send_json(entries[first:end], headers)

    def resolve(self, snapshot, name):
        hub, entry = self.hub, snapshot.entries[name]
        etag = f'"{entry.get("lfs", entry)["oid"]}"'
        headers = {"X-Repo-Commit": snapshot.commit, "ETag": etag}
        if "lfs" in entry and hub.file_refusals:
            return self.start(*hub.file_refusals.pop(0))
        if hub.redirect and self.server.origin == "hub" and "?" not in self.path:
            # As on the real hub, small files are redirected too, by a relative address.
            base = hub.cdn_url if "lfs" in entry else ""
            headers["Location"] = f"{base}{self.path}?signature={quote(etag)}-{id(self.record)}"
            headers |= {"X-Linked-Etag": etag, "X-Linked-Size": entry["size"]}
            return self.start(302 if base else 307, headers)

        hub.signed[self.path] += 1
        if self.server.origin == "cdn" and hub.signed[self.path] > (hub.signature_uses or math.inf):
            return self.start(403, {})

        size = snapshot.paths[name].stat().st_size
        status, first, end = 200, 0, size
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and hub.ranges != "ignore":
            first, end = int(asked[1]), min(int(asked[2] or size) + 1, size)
            if first >= end:
                return self.start(416, {"Content-Range": f"bytes */{size}"})
            status = 206 if hub.ranges == "honour" else 200
            headers["Content-Range"] = f"bytes {first}-{end - 1}/{size}"
        if hub.longest_range and "lfs" in entry and (not asked or end - first > hub.longest_range):
            return self.start(400, {})
        while hub.pause_after and first >= hub.pause_after and not hub.closing.wait(0.01):
            pass
        last = min(end, hub.give_out_after) if hub.give_out_after and "lfs" in entry else end
        if first >= last and size:
            return self.refuse(403, "EgressLimitReached")
        self.start(status, headers, end - first)
        if self.command == "GET":
            hub.sending.add(self)
            hub.most_at_once = max(hub.most_at_once, len(hub.sending))
            try:
                self.send_range(snapshot.paths[name], name, first, last)
            finally:
                hub.sending.discard(self)
            self.close_connection |= last < end
        return None

    def send_range(self, path, name, first, end):
        hub, record, length = self.hub, self.record, end - first
        record.file = name
        cuts = (hub.stalls or hub.drops) if name.endswith(LARGE) else []
        stalled = cuts is hub.stalls
        limit = min(cuts.pop(0), length) if cuts else length
        block_size = max(hub.bytes_per_second // 50, 1) if hub.bytes_per_second else 1 << 20
        with path.open("rb") as file:
            file.seek(first)
            while block := file.read(min(block_size, limit - record.sent)):
                if name in hub.corrupt and file.tell() == path.stat().st_size:
                    block = block[:-1] + bytes([block[-1] ^ 1])
                record.sent += len(block)
                self.wfile.write(block)
                while length >= 1 << 20 and hub.most_at_once < hub.quorum:
                    if hub.closing.wait(0.01):
                        return
                if hub.bytes_per_second:
                    hub.closing.wait(len(block) / hub.bytes_per_second)
        if limit < length:
            self.close_connection = True
            if stalled:
                hub.closing.wait()
