"""A Hugging Face hub on loopback that holds one repository, and misbehaves on request."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/model"
LFS_SUFFIXES = (".gguf", ".safetensors")


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def oid_of(name, data):
    return hashlib.sha256(data).hexdigest() if name.endswith(LFS_SUFFIXES) else git_hash(data)


@dataclass
class Request:
    kind: str  # "revision", "tree" or "file"
    name: str
    range: str | None
    authorization: str | None


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, cut_at=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut_at])

    def do_GET(self):
        hub = self.server
        url = urlsplit(self.path)
        self.query = parse_qs(url.query)
        path = unquote(url.path)
        if path.startswith(f"/api/models/{hub.repo}/revision/"):
            kind, self.name = "revision", ""
        elif path.startswith(f"/api/models/{hub.repo}/tree/"):
            kind, self.name = "tree", ""
        elif path.startswith(f"/{hub.repo}/resolve/"):
            kind, self.name = "file", path.split("/", 5)[5]
        else:
            return self.reply(404, headers={"X-Error-Message": "Repository not found"})
        hub.requests.append(
            Request(kind, self.name, self.headers["Range"], self.headers["Authorization"])
        )
        script = hub.scripts[kind]
        return (script.pop(0) if script else getattr(Handler, f"serve_{kind}"))(self)

    do_HEAD = do_GET

    def serve_revision(self):
        siblings = [{"rfilename": name} for name in self.server.files]
        info = {"id": self.server.repo, "sha": self.server.commit, "siblings": siblings}
        self.reply(200, json.dumps(info).encode())

    def serve_tree(self):
        hub = self.server
        start = int(self.query.get("cursor", [0])[0])
        end = start + hub.page_size
        entries = hub.entries()
        following = f"{hub.pages_url or hub.url}{urlsplit(self.path).path}?cursor={end}"
        links = f'<{hub.url}/first>; rel="first", <{following}>; rel="next"'
        headers = {"Link": links} if end < len(entries) else {}
        self.reply(200, json.dumps(entries[start:end]).encode(), headers)

    def serve_file(self, cut_at=None):
        hub = self.server
        if self.name not in hub.files:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        data = hub.files[self.name]
        headers = {"ETag": f'"{oid_of(self.name, data)}"', "X-Repo-Commit": hub.commit}
        if not self.headers["Range"]:
            return self.reply(200, data, headers, cut_at)
        start = int(self.headers["Range"].removeprefix("bytes=").split("-")[0])
        headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        return self.reply(206, data[start:], headers, cut_at)


class MockHub(ThreadingHTTPServer):
    """`scripts[kind]` lists functions that answer the next requests of that kind, in its place."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repo = REPO
        self.files = {}
        self.listed_oids = {}
        self.commit = "a" * 40
        self.page_size = 1000
        self.pages_url = None
        self.scripts = {"revision": [], "tree": [], "file": []}
        self.requests = []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,)).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def hold(self, *names):
        self.files = {name: f"the bytes of {name}".encode() for name in names}

    def entries(self):
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": "folder.gguf"}]
        for name, data in self.files.items():
            oid = self.listed_oids.get(name, oid_of(name, data))
            entry = {"type": "file", "oid": oid, "size": len(data), "path": name}
            if name.endswith(LFS_SUFFIXES):
                entry["oid"] = git_hash(b"a pointer to " + oid.encode())
                entry["lfs"] = {"oid": oid, "size": len(data), "pointerSize": 134}
            entries.append(entry)
        return entries

    def fetched(self):
        return [request.name for request in self.requests if request.kind == "file"]


def answer(status, body=b"", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda handler: handler.reply(status, body, named)


def cut(size):
    return lambda handler: handler.serve_file(cut_at=size)


def stall(size):
    def serve(handler):
        handler.serve_file(cut_at=size)
        handler.server.released.wait()

    return serve


def redirect(url):
    return lambda handler: handler.reply(302, b"moved", {"Location": url + handler.path})
