"""The limits on what the server's clients make it hold, and for how long."""

import json
import socket
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from apps.server.asking import metrics
from limits.edges import KIB, MIB, Refused, edge
from support.server import Reply, Server, wait_until

ROW = "The server/"
EMPTY = b'{"content": ""}'


@contextmanager
def serving(place, *flags, model=None, **options):
    """Gives a server, and a function that opens a connection and sends bytes on it."""
    model = model or place.models / "tiny-qwen2.gguf"
    with Server("-m", model, "-t", 1, "-np", 1, *flags, **options) as server, ExitStack() as stack:

        def connect(data=b""):
            connection = stack.enter_context(server.connect())
            connection.sendall(data)
            return connection

        yield server, connect


def head(body_bytes, path="/tokenize"):
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {body_bytes}\r\n\r\n".encode()
    )


def wait_until_read(server):
    """Until the system holds nothing for it: no bytes on their way, and no connection."""

    def is_read():
        port = f":{server.port:04X}"
        for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
            _, local, remote, _, queues, *_ = line.split()
            unsent, unread = (int(size, 16) for size in queues.split(":"))
            if (local.endswith(port) and unread) or (remote.endswith(port) and unsent):
                return False
        return True

    wait_until(is_read)


def settle(server):
    """One thread tends all connections, so an answer shows that it has been round them."""
    wait_until_read(server)
    for _ in range(2):
        assert server.get("/health").status == 200


def accept(reply):
    if reply.status != 200:
        raise Refused(f"{reply.status} {reply.error['message']}")
    return reply


def finish(connection, rest):
    try:
        connection.sendall(rest)
        accept(Reply.receive(connection))
    except ConnectionError as error:
        raise Refused("closed") from error


# ---- Connections ----


@edge(ROW + "Connections", 512, "closed", full=True)
def idle(place, count):
    with serving(place) as (server, connect):
        longest = connect()
        wait_until_read(server)
        finish([connect() for _ in range(count - 1)][-1], head(len(EMPTY)) + EMPTY)
        finish(longest, head(len(EMPTY)) + EMPTY)


@edge(ROW + "Connections", 512, "429 512", full=True)
def busy(place, count):
    with serving(place) as (server, connect):
        for _ in range(count - 1):
            connect(head(len(EMPTY)))
        wait_until_read(server)
        accept(server.post("/tokenize", EMPTY))


# ---- Times, in milliseconds of a staged clock ----


def time_edge(row, seconds, before, midway, rest):
    """What is sent midway restarts libmicrohttpd's own timeout, and leaves the server's."""

    @edge(ROW + row, 1000 * seconds - 1, "closed", step=2, full=True)
    def late(place, time_ms):
        place.set_clock(0)
        with serving(place, env=place.staged()) as (server, connect):
            connection = connect(before)
            settle(server)
            place.set_clock(30_000)
            connection.sendall(midway)
            settle(server)
            place.set_clock(time_ms)
            settle(server)
            finish(connection, rest)


REQUEST = head(len(EMPTY)) + EMPTY
time_edge("Time for headers", 60, b"", b"", REQUEST)
time_edge("Time for headers", 60, REQUEST[:20], REQUEST[20:30], REQUEST[30:])
time_edge("Time for a body", 60 + 10, head(80 * KIB + 1), EMPTY.ljust(80 * KIB), b" ")

# ---- Memory ----


@edge(ROW + "All bodies", 256 * MIB, "429 .* 256 MiB", full=True)
def bodies(place, size):
    with serving(place) as (server, connect):
        for _ in range(4):
            connect(head(64 * MIB) + bytes(63 * MIB))
        wait_until_read(server)
        accept(server.post("/tokenize", EMPTY.ljust(size - 4 * 63 * MIB)))


@edge(ROW + "All bodies", 64 * KIB, "429 .* 256 MiB", full=True)
def small_body(place, size):
    with serving(place) as (server, connect):
        for _ in range(4):
            connect(head(64 * MIB) + bytes(64 * MIB - 1))
        wait_until_read(server)
        accept(server.post("/tokenize", EMPTY.ljust(size)))


@edge(ROW + "What a client", 16 * MIB - 256 * KIB, "16 MiB unread", step=MIB, full=True)
def unread(place, size):
    """Each event repeats the model's name. The system's buffers take some of the step."""
    name, environment = "n" * 32 * KIB, place.staged(STAGED_BUFFER=4 * KIB)
    with serving(place, "--alias", name, env=environment) as (server, _):
        events = size // (len(name) + 256) - 1
        body = {"prompt": "a", "stream": True, "grammar": 'root ::= "7"{999}', "max_tokens": events}
        deaf = server.send("/v1/completions", body)
        deaf.recv(1, socket.MSG_PEEK)
        wait_until(lambda: metrics(server)["llamacpp:requests_processing"] == 0)
        reply = Reply.receive(deaf)
    if reply.events[-1] != "[DONE]":
        raise Refused(reply.events[-1])
    assert size - 128 * KIB < len(reply.body) <= size


def with_token(place, spelling):
    """A model whose last token is so spelled, and that token."""
    folder, source = place.folder / "model", place.models / "tiny-qwen2"
    document = json.loads((source / "tokenizer.json").read_bytes())
    document["added_tokens"][-1]["content"] = spelling
    if not folder.exists():
        folder.mkdir()
        (folder / "tokenizer.json").write_text(json.dumps(document))
        for name in ("config.json", "model.safetensors"):
            (folder / name).symlink_to(source / name)
    return folder, document["added_tokens"][-1]["id"]


@edge(ROW + "A prompt's text", 2 * MIB + 64 * 8192, "far more than the context", full=True)
def prompt_text(place, size):
    with serving(place, "-c", 8192, model=with_token(place, "#" * 512)[0]) as (server, _):
        accept(server.post("/v1/completions", {"prompt": "#" * size, "max_tokens": 1}))


@edge(ROW + "The text that", 256 * MIB - 1, "below 256 MiB", full=True)
def spelled(place, size):
    model, long = with_token(place, "a" * 512)
    short = json.loads((model / "tokenizer.json").read_bytes())["model"]["vocab"]["a"]
    tokens = [long] * (size // 512) + [short] * (size % 512)
    with serving(place, model=model) as (server, _):
        assert accept(server.post("/detokenize", {"tokens": tokens})).body.count(b"a") == size


@cache
def fill_with_replies(place):
    """Leaves replies of 7 MiB unread until one is refused. Gives what was held, and that one."""
    model, token = with_token(place, "\N{BALLOON}" * 128)  # wide characters are quicker to write
    body = json.dumps({"tokens": [token] * (7 * MIB // 512)}).encode()
    with serving(place, model=model, env=place.staged(STAGED_BUFFER=4 * KIB)) as (server, connect):
        while True:
            deaf = connect(head(len(body), "/detokenize") + body)
            if not deaf.recv(16, socket.MSG_PEEK).startswith(b"HTTP/1.1 200"):
                return server.get("/memory").json["server"]["private_bytes"], Reply.receive(deaf)


@edge(ROW + "Memory", 2016 * MIB, "503", step=32 * MIB, full=True)
def memory(place, size):
    """A reply takes about three times its size while it is written."""
    held, refusal = fill_with_replies(place)
    if size > held:
        accept(refusal)
