"""The limits of the command line, the server and downloads."""

import base64
import io
import json
import os
import select
from pathlib import Path

from apps.hub.mock_hub import MockHub, answer, redirect
from limits.edges import KIB, MIB, Refused, edge
from PIL import Image
from support.server import Server

# ---- Flags. They are read in order, so a later --help shows that one was accepted. ----


def flag_edge(row, command, flag, limit, refusal=None, step=1):
    edge(row, limit, refusal, step)(lambda place, value: place.run(command, flag, value, "--help"))


flag_edge("Programs/`-c`", "run", "-c", 1 << 24)
flag_edge("Programs/`-c`", "run", "-b", 65536)
flag_edge("Programs/`-c`", "run", "-t", 1024)
flag_edge("Programs/`-np`", "run", "-np", 4096)
flag_edge("Programs/`bench", "bench", "-r", 1000000)
flag_edge("Programs/`audit", "audit", "--cycles", 100000)
flag_edge("Programs/`image", "image", "-b", 10000)
flag_edge("Programs/`image", "image", "-s", 2**63 - 1, "-s")
flag_edge("Programs/`--fps`", "run", "--fps", 1000)
flag_edge("Programs/`--fps`", "run", "--fps", 0.0001, step=-0.00001)
flag_edge("Programs/Magnitude", "run", "--temp", 1000)
flag_edge("Programs/Magnitude", "run", "--presence-penalty", -1000, "-1000", step=-1)
flag_edge("Picture and video files/`--max", "run", "--max-frames", 65536)
flag_edge("The server/`-np`", "serve", "-np", 256)
flag_edge("The server/Requests that wait", "serve", "--queue-size", 512)


@edge("Programs/Numbers", 64)
def numbers(place, count):
    place.run("bench", "-p", ",".join("1" * count), "--help")


@edge("Programs/A file", 64 * MIB, "64 MiB", full=True)
def input_file(place, size):
    (place.folder / "t").write_text("a")
    arguments = "--chat-template-file", place.folder / "t", "--input", place.folder / "v"
    (place.folder / "v").write_text("{}".ljust(size))
    place.run("template", *arguments)


def caption(place, log, **options):
    (place.folder / "log").write_text(log)
    place.run_without_model("--each", place.folder, "--jsonl", place.folder / "log", **options)


@edge("Programs/Pictures in a folder", 10_000_000, full=True)
def pictures(place, count):
    caption(place, "", env=place.staged(STAGED_PICTURES=count))


@edge("Programs/A line", 64 * MIB, "64 MiB", full=True)
def log_line(place, size):
    (place.folder / "a.png").write_bytes(png(1))
    caption(place, '{"file_name": "b.png", "text": ""}'.ljust(size - 1) + "\n")


# ---- The server ----


def post(place, path, body, *flags, refusal=400, **headers):
    files = "-m", place.models / "tiny-qwen3vl", "--image-min-tokens", 1, "--image-max-tokens", 1
    with Server(*files, "-t", 1, "-n", 1, "-np", 1, *flags) as server:
        reply = server.post(path, body, headers)
    assert reply.status in (200, refusal), reply.body
    if reply.status == refusal:
        raise Refused(f"{reply.status} {reply.body}")


def request_edge(row, limit, path, body, refusal=None, step=1, flags=()):
    @edge(f"The server/{row}", limit, refusal, step, full=True)
    def request(place, size):
        post(place, path, body(size), *flags)


def about(*pictures):
    urls = ["data:image/png;base64," + base64.b64encode(data).decode() for data in pictures]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"messages": [{"role": "user", "content": parts}]}


def png(pixels, width=8192):
    Image.new("1", (min(width, pixels), -(-pixels // width))).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


def nested(depth):
    return b'{"content": "", "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


def turns(count):
    return {"messages": [{"role": "user", "content": ""}] * count}


CHAT, COMPLETE, TEMPLATE = "/v1/chat/completions", "/v1/completions", "/apply-template"
request_edge("Nesting", 128, "/tokenize", nested)
request_edge("Messages", 65536, TEMPLATE, turns, flags=("-c", 500000))
request_edge("Messages", 256, CHAT, lambda count: about(*[png(1)] * count))
request_edge("Pixels", 1 << 26, TEMPLATE, lambda pixels: about(png(pixels)))
request_edge("Pixels", 1 << 28, TEMPLATE, lambda n: about(*[png(1 << 26)] * 4, *[png(1)] * (n % 2)))
request_edge("`n`", 16, COMPLETE, lambda count: {"prompt": "a", "n": count})
request_edge("`n`", 64, COMPLETE, lambda count: {"prompt": ["a"] * count})
request_edge("`n`", 20, CHAT, lambda count: turns(1) | {"logprobs": True, "top_logprobs": count})
request_edge("`/tokenize`", 4 * MIB, "/tokenize", lambda size: {"content": "7" * size}, "4 MiB")
request_edge("`/tokenize`", 4194304, "/detokenize", lambda count: {"tokens": [1] * count})


@edge("The server/Its body", 64 * MIB, "64 MiB", full=True)
def body(place, size):
    post(place, "/tokenize", b'{"content": ""}'.ljust(size), refusal=413)


@edge("The server/A request's line", 31 * KIB, "431", step=6 * KIB, full=True)
def headers(place, size):
    post(place, "/tokenize", {"content": ""}, refusal=431, Padding="x" * size)


@edge("The server/`-np`", 1024, full=True)
def served_models(place, count):
    for i in range(count):
        if not (link := place.folder / f"{i}.gguf").exists():
            link.symlink_to(place.models / "tiny-qwen2.gguf")
    try:
        with Server("--models-dir", place.folder) as server:
            assert len(server.models()) == count
    except AssertionError as error:
        raise Refused(str(error)) from error


@edge("The server/An API key", 1024, full=True)
def api_key(place, size):
    try:
        post(
            place,
            "/tokenize",
            {"content": ""},
            "--api-key",
            "k" * size,
            **{"X-Api-Key": "k" * size},
        )
    except AssertionError as error:
        raise Refused(str(error)) from error


def picture_edge(limit, body, refusal=None, step=1):
    """The options are read first, so a server that has no diffuser shows that they were taken."""

    @edge("The server/A generated", limit, refusal, step, full=True)
    def picture(place, size):
        with Server("-m", place.models / "tiny-qwen2.gguf") as server:
            reply = server.post("/v1/images/generations", {"prompt": "a"} | body(size))
        if reply.error["param"] != "model":
            raise Refused(reply.error["message"])


picture_edge(4096, lambda side: {"size": f"{side}x16"}, step=16)
picture_edge(1000, lambda steps: {"steps": steps})
picture_edge(10, lambda count: {"n": count})

# ---- Downloads, from a mock hub ----


def pull(place, hub, **variables):
    home = place.folder / str(len(os.listdir(place.folder)))
    home.mkdir()
    hub.files |= {} if any(name.endswith(".gguf") for name in hub.files) else {"m.gguf": b"m"}
    place.run("pull", hub.repo, env={"HOME": str(home), "HF_ENDPOINT": hub.url} | variables)


def hub_edge(row, limit, refusal=None):
    def add(prepare):
        @edge(f"Downloads/{row}", limit, refusal, full=True)
        def download(place, size):
            with MockHub() as hub:
                pull(place, hub, **prepare(hub, size, place) or {})

    return add


@hub_edge("Files", 100000)
def _(hub, count, _place):
    hub.hold("m.gguf", *map(str, range(count - 1)))
    hub.page_size = count + 1


@hub_edge("Its listing", 1000)
def _(hub, pages, _place):
    hub.hold("m.gguf", *map(str, range(pages - 2)))
    entries = hub.entries()
    hub.entries, hub.page_size = lambda: entries, 1


@hub_edge("Its listing", 64 * MIB, "64 MiB")
def _(hub, size, _place):
    hub.hold("m.gguf")
    revision = json.dumps({"sha": hub.commit}).encode()
    hub.scripts["revision"] = [answer(200, revision)]
    listing = json.dumps(hub.entries()).encode()
    hub.scripts["tree"] = [answer(200, listing.ljust(size - len(revision)))]


@hub_edge("A file's path", 1024, "path|name")
def _(hub, size, _place):
    hub.hold(("d" * 99 + "/") * 10 + "m.gguf".rjust(size - 1000, "m"))


@hub_edge("Owner", 96, "is not a repository")
def _(hub, size, _place):
    hub.repo = f"{'o' * size}/{'n' * size}"


@hub_edge("Redirects", 10)
def _(hub, count, _place):
    hub.scripts["file"] = [redirect(hub.url)] * count


@hub_edge("Tries", 4, "503")
def _(hub, tries, _place):
    hub.scripts["file"] = [answer(503)] * (tries - 1)


@hub_edge("The file that holds", 64 * KIB)
def _(_hub, size, place):
    (place.folder / "token").write_text("t".ljust(size, "\n"))
    return {"HF_TOKEN_PATH": str(place.folder / "token")}


@edge("Downloads/A timeout", 86_399_000, "timed out", step=3000, full=True)
def stalled(place, time_ms):
    """Far more is asked for. libcurl looks at the staged clock once a second."""

    def serve_late(handler):
        place.set_clock(1000)  # it measures no speed until a second has passed
        hub.released.wait(2)
        place.set_clock(time_ms)
        if not select.select([handler.connection], [], [], 3)[0]:  # it has not hung up
            handler.serve_file()

    place.set_clock(0)
    staged = {name: place.staged()[name] for name in ("LD_PRELOAD", "STAGED_CLOCK")}
    with MockHub() as hub:
        hub.scripts["file"] = [serve_late]
        pull(place, hub, HF_HUB_DOWNLOAD_TIMEOUT=str(10**9), **staged)
        if len(hub.fetched()) > 1:
            raise Refused("timed out, and tried again")


# ---- A cache, offline ----


def cache_file(place, home, commit, path):
    file = place.folder / home / "hub" / "models--owner--model" / "snapshots" / commit / path
    file.parent.mkdir(parents=True)
    file.write_text("m")
    return file


def find_cached(place, home):
    environment = {"HF_HOME": str(place.folder / home)}
    with MockHub() as hub:
        environment["HF_ENDPOINT"] = hub.url
        return Path(place.run("pull", hub.repo, "--offline", env=environment).strip())


@edge("Downloads/Depth", 16, "not in the cache")
def folders(place, depth):
    file = cache_file(place, str(depth), "a" * 40, "d/" * (depth - 1) + "m.gguf")
    assert find_cached(place, str(depth)) == file


@edge("Downloads/A cached reference", 256, "the newest")
def reference(place, size):
    named, newest = (cache_file(place, str(size), digit * 40, "m.gguf") for digit in "ab")
    os.utime(named.parent, (1, 1))
    (refs := named.parents[2] / "refs").mkdir()
    (refs / "main").write_text(named.parent.name.ljust(size, "\n"))
    if (found := find_cached(place, str(size))) == newest:
        raise Refused("the newest snapshot was taken")
    assert found == named
