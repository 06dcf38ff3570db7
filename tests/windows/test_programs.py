"""The command line and the server, as a user of Windows meets them."""

import http.client
import json
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from apps.hub.mock_hub import REPO, MockHub, cut
from PIL import Image

TEXT = "é 模\n🙂"
SHORT = ("-n", 6, "--temp", 0, "--ignore-eos")
ENDLESS = ("--ignore-eos", "-c", 1_000_000, "-n", 900_000)

# Wine turns SIGINT into Ctrl-C, and a terminal into a console. Windows lets no test do either.
under_wine = pytest.mark.skipif(sys.platform == "win32", reason="it takes Wine")


def tokens(tare, model, *arguments, **options):
    return json.loads(tare.run("tokenize", "-m", model, "--ids", *arguments, **options))


def test_arguments_files_and_input_are_all_utf8(tare, model, folder):
    typed = tokens(tare, model, "-p", TEXT)
    assert len(typed) > len(TEXT)  # the tiny vocabulary spells them by the byte
    assert tokens(tare, model, "--stdin", stdin=TEXT.encode()) == typed
    (folder / "it's 文.txt").write_bytes(TEXT.encode())
    assert tokens(tare, model.name, "-f", "it's 文.txt") == typed


def test_output_is_utf8_with_plain_line_ends(tare, model):
    asked = "template", "--chat-template", "{{ text }}", "--input", "-"
    assert tare.run(*asked, stdin=json.dumps({"text": TEXT}).encode()) == TEXT.encode()
    assert "模型 🙂\\ø.gguf" in tare.run("inspect", "-m", model.with_name("ø.gguf"), status=1)


def test_an_answer_is_the_same_in_a_worker_and_from_a_pipe(tare, model):
    answer = json.loads(tare.run("run", "-m", model, "-p", TEXT, *SHORT, "--json"))
    piped = tare.run("run", "-m", model, *SHORT, "--json", "--isolate", stdin=TEXT.encode())
    assert json.loads(piped)["text"] == answer["text"] != ""


@pytest.mark.full
def test_a_path_may_pass_260_characters(tare, model, folder):
    deep = folder.joinpath(*["a long name" * 8] * 3)
    on_disk = type(deep)(f"\\\\?\\{deep}") if sys.platform == "win32" else deep
    on_disk.mkdir(parents=True)
    model.rename(on_disk / "model.gguf")
    (on_disk / "prompt").write_text("hi")
    tare.run(
        "run",
        "-m",
        deep / "model.gguf",
        "-f",
        deep / "prompt",
        *SHORT,
        "--prompt-cache",
        deep / "saved",
    )
    assert sorted(os.listdir(on_disk)) == ["model.gguf", "prompt", "saved"]


@pytest.mark.full
def test_audit_finds_nothing_left(tare, model):
    """Wine keeps the stack of the last thread to end, which is all that the audit allows."""
    threads = [] if sys.platform == "win32" else ["-t", 1]
    assert b"private" in tare.run("audit", "-m", model, "--cycles", 3, *threads)


def test_a_reader_may_leave_early(tare, model):
    process = tare.start("run", "-m", model, "-p", "hi", *ENDLESS)
    process.stdout.read(1)
    process.stdout.close()
    assert process.wait(60) == 1
    assert b"cannot write" not in process.stderr.read()


@under_wine
def test_ctrl_c_exits_130(tare, model):
    process = tare.start("run", "-m", model, "-p", "hi", *ENDLESS)
    process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    tare.finish(process, status=130)


@under_wine
@pytest.mark.full
def test_a_chat_in_the_console(tare, model, folder):
    from apps.cli.terminal import Terminal

    command = tare.command("run", "-m", model, *SHORT)
    console = Terminal(["env", "LC_ALL=C.UTF-8", *command], tare.env)

    def say(after, keys):
        console.read_until(f"(?s){after}.*>")
        while console.is_in_line_mode():
            assert console.process.poll() is None
            time.sleep(0.01)
        console.press(f"{keys}\r")

    try:
        say("", "hélx\x7flo")
        say("answer:.*?6.*?tokens", f'/save "{tare.command(folder / "чат")[-1]}"')
        say("чат", "/exit")
        assert console.status() == 0
    finally:
        console.close()
    assert "héllo".encode() in (folder / "чат").read_bytes()


# ---- Pictures ----


@pytest.mark.full
def test_a_folder_of_pictures_is_captioned(tare, models, folder):
    names = ["猫.jpg", "chien é.png", "🙂.webp"]
    for name in names:
        Image.new("RGB", (64, 64), (200, 30, 90)).save(folder / name)
    seeing = "-m", models / "tiny-qwen3vl", "--image-min-tokens", 1, "-p", "Describe"
    tare.run("run", *seeing, "--grammar", 'root ::= "red"', "--each", folder)
    assert {path.stem for path in folder.glob("*.txt")} == {name.split(".")[0] for name in names}


@pytest.mark.full
def test_a_picture_is_written_and_replaced(tare, models, folder):
    path = folder / "画.png"
    painting = "-m", models / "z-image-tiny" / "diffusers", "-W", 32, "-H", 16, "--steps", 1
    for prompt in ("a cat", "ein Kätzchen"):
        tare.run("image", *painting, "-p", prompt, "-o", path)
    with Image.open(path) as picture:
        assert picture.size == (32, 16)
        assert picture.text["parameters"].startswith("ein Kätzchen")
    assert os.listdir(folder) == [path.name]


# ---- Downloads ----


@pytest.fixture
def hub():
    with MockHub() as server:
        yield server


def pull(tare, hub, *arguments):
    variables = {"HF_HOME": tare.folder / "новый" / "cache", "HF_ENDPOINT": hub.url}
    for name in ("LLAMA_CACHE", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
        variables[name] = ""
    return tare.start(
        "pull", REPO, *arguments, NO_PROXY="127.0.0.1", no_proxy="127.0.0.1", **variables
    )


def test_a_download_resumes_and_is_then_found_offline(tare, hub, model, folder):
    hub.files = {"sub/modèle.gguf": model.read_bytes()}
    hub.scripts["file"] = [cut(1000)]
    path = tare.finish(pull(tare, hub)).decode().strip()
    assert [request.range for request in hub.requests if request.kind == "file"] == [
        None,
        "bytes=1000-",
    ]
    [found] = folder.glob("новый/cache/hub/models--owner--model/snapshots/*/sub/modèle.gguf")
    assert found.read_bytes() == model.read_bytes()
    assert tare.finish(pull(tare, hub, "--offline")).decode().strip() == path
    assert tokens(tare, path, "-p", "hi")


@pytest.mark.full
def test_two_downloads_of_a_folder_fetch_each_file_once(tare, hub):
    hub.hold("config.json", "tokenizer.json", "model.safetensors")  # by both kinds of hash
    hub.scripts["file"] = [lambda handler: (time.sleep(1), handler.serve_file())]
    first, second = (tare.finish(process) for process in [pull(tare, hub), pull(tare, hub)])
    assert first == second
    assert sorted(hub.fetched()) == sorted(hub.files)


@pytest.mark.full
def test_a_wrong_hash_is_refused(tare, hub):
    hub.hold("model.gguf")
    hub.listed_oids["model.gguf"] = "0" * 64
    assert "has the hash" in tare.finish(pull(tare, hub), status=1)


# ---- The server ----


class Server:
    def __init__(self, tare, *arguments):
        self.process = tare.start("serve", "--port", 0, *arguments)
        self.port = urlsplit(self.process.stdout.readline().decode().strip()).port
        assert self.port, self.process.communicate()

    def send(self, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body))
        return connection

    def ask(self, path, body=None, status=200):
        connection = self.send(path, body)
        reply = connection.getresponse()
        text = reply.read().decode()
        connection.close()
        assert reply.status == status, text
        return text

    def chat(self, **fields):
        return self.ask("/v1/chat/completions", question(**fields))


def question(**fields):
    message = {"role": "user", "content": TEXT}
    return {"messages": [message], "max_tokens": 6, "temperature": 0, "ignore_eos": True} | fields


def test_the_server_answers_several_clients_and_frees_the_file(tare, model, folder):
    server = Server(tare, "--models-dir", folder)
    assert [each["id"] for each in json.loads(server.ask("/v1/models"))["data"]] == ["модель"]
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: json.loads(server.chat(model="модель")), range(6)))
    assert len({reply["choices"][0]["message"]["content"] for reply in replies}) == 1
    assert server.chat(model="модель", stream=True).endswith("data: [DONE]\n\n")
    assert "<html" in server.ask("/")
    server.ask("/models/unload", {"model": "модель"})
    model.write_bytes(b"")  # which Windows refuses while it is mapped


@pytest.mark.full
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_frees_its_slot(tare, model, stream):
    server = Server(tare, "-m", model, "-np", 1, "-c", 1_000_000)
    endless = server.send("/v1/chat/completions", question(max_tokens=900_000, stream=stream))
    time.sleep(0.3)
    endless.close()
    assert json.loads(server.chat())["usage"]["completion_tokens"] == 6


@pytest.mark.full
def test_the_server_holds_more_sockets_than_windows_default_64(tare, model):
    server = Server(tare, "-m", model)
    idle = [socket.create_connection(("127.0.0.1", server.port), 60) for _ in range(100)]
    for connection in reversed(idle):
        with connection:
            connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
    assert "is in use" in tare.run("serve", "-m", model, "--port", server.port, status=1)


@under_wine
@pytest.mark.full
def test_ctrl_c_stops_the_server_in_the_middle_of_an_answer(tare, model):
    server = Server(tare, "-m", model, "-c", 1_000_000)
    endless = server.send("/v1/chat/completions", question(max_tokens=900_000, stream=True))
    endless.getresponse().read(1)
    server.process.send_signal(signal.SIGINT)
    tare.finish(server.process, status=130)
