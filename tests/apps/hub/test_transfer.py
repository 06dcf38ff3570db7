"""Downloads over a bad network, from a refusing server, and beside other downloads."""

import os
import pty
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from apps.hub.mock_hub import REPO, MockHub, answer, cut, oid_of, redirect, stall

DATA = random.Random(1).randbytes(1_500_000)
OID = oid_of("m.gguf", DATA)


@pytest.fixture(autouse=True)
def one_model(hub):
    hub.files = {"m.gguf": DATA}


def ranges(hub):
    return [request.range for request in hub.requests if request.kind == "file"]


def leave_partial(user, data):
    (user.folder / "blobs").mkdir(parents=True)
    (user.folder / "blobs" / f"{OID}.incomplete").write_bytes(data)


def test_a_transfer_resumes_for_as_long_as_it_gets_further(hub, user):
    hub.scripts["file"] = [cut(1000)] * 6
    assert user.pull().read_bytes() == DATA
    assert ranges(hub) == [None, *(f"bytes={n}000-" for n in range(1, 7))]
    assert user.blobs() == [OID]


def test_a_transfer_that_gets_nowhere_gives_up_and_the_next_run_resumes(hub, user):
    hub.scripts["file"] = [cut(1000), *[cut(0)] * 4]
    assert "m.gguf: lost the connection" in user.refusal()
    assert user.blobs() == [f"{OID}.incomplete"]
    assert "not in the cache" in user.refusal(REPO, "--offline")
    assert user.pull().read_bytes() == DATA
    assert ranges(hub) == [None, *["bytes=1000-"] * 5]


def test_a_stalled_transfer_is_dropped_and_resumed(hub, user):
    hub.scripts["file"] = [lambda handler: hub.released.wait()]
    assert user.pull(HF_HUB_DOWNLOAD_TIMEOUT="1").read_bytes() == DATA


def test_a_server_that_ignores_the_range_starts_the_file_again(hub, user):
    hub.scripts["file"] = [cut(1000), answer(200, DATA)]
    assert user.pull().read_bytes() == DATA
    assert ranges(hub) == [None, "bytes=1000-"]


def test_a_range_from_the_wrong_byte_is_refused(hub, user):
    hub.scripts["file"] = [cut(1000), answer(206, DATA[9:], Content_Range="bytes 9-1499999/*")]
    assert "resumed at byte 9; expected 1000" in user.refusal()


@pytest.mark.parametrize(
    ("partial", "expected"),
    [
        pytest.param(DATA, [], id="whole"),
        pytest.param(b"junk", ["bytes=4-", None], id="damaged"),
        pytest.param(DATA[::-1], [None], id="whole and damaged"),
        pytest.param(DATA + b"!", [None], id="too long"),
    ],
)
def test_any_partial_file_ends_as_the_right_one(hub, user, partial, expected):
    leave_partial(user, partial)
    assert user.pull().read_bytes() == DATA
    assert ranges(hub) == expected


@pytest.mark.parametrize("name", ["m.gguf", "plain.json"])
def test_a_wrong_hash_is_refused_and_nothing_is_kept(hub, user, name):
    hub.files = {name: b"right"}
    hub.scripts["file"] = [answer(200, b"wrong")]
    message = user.refusal(REPO, "-hff", name)
    assert f"{oid_of(name, b'wrong')}; expected {oid_of(name, b'right')}" in message
    assert user.blobs() == []


def test_an_empty_file_needs_no_request(hub, user):
    hub.files = {"empty.txt": b""}
    assert user.pull(REPO, "-hff", "empty.txt").read_bytes() == b""
    assert not hub.fetched()


def test_more_bytes_than_listed_are_refused(hub, user):
    hub.scripts["file"] = [answer(200, DATA + b"!")]
    assert f"more than the {len(DATA)} bytes" in user.refusal()


def test_a_file_too_big_for_the_disk_is_refused_before_it_starts(hub, user):
    entry = f'[{{"type": "file", "path": "m.gguf", "oid": "{OID}", "size": {2**62}}}]'
    hub.scripts["tree"] = [answer(200, entry.encode())]
    assert "it needs 4194304.00 TiB" in user.refusal()
    assert not hub.fetched()


def test_a_busy_server_is_tried_again(hub, user):
    hub.scripts.update(revision=[answer(503)], tree=[answer(429)], file=[answer(502, b"no")])
    assert user.pull().read_bytes() == DATA


@pytest.mark.parametrize("kind", ["revision", "file"])
@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "set HF_TOKEN"), (403, "accept its terms"), (404, "the name")]
)
def test_a_refusal_is_explained_and_not_retried(hub, user, kind, status, remedy):
    hub.scripts[kind] = [answer(status, b"<html>", X_Error_Message="Not for you")]
    message = user.refusal()
    assert f"answered {status} (Not for you)" in message
    assert remedy in message
    assert [request.kind for request in hub.requests].count(kind) == 1
    assert user.blobs() == []


def test_a_login_page_in_place_of_the_hub_is_named(hub, user):
    hub.scripts["revision"] = [answer(200, b"<html>Sign in to the network</html>")]
    assert "not JSON" in user.refusal()


def test_the_token_goes_to_the_hub_and_to_no_other_server(hub, user):
    with MockHub() as other:
        other.files = hub.files
        hub.page_size = other.page_size = 1
        hub.pages_url = other.url
        hub.scripts["file"] = [redirect(""), redirect(other.url), redirect(other.url)]
        other.scripts["file"] = [cut(1000)]
        assert user.pull(HF_TOKEN="hf_secret").read_bytes() == DATA
    assert {request.authorization for request in hub.requests} == {"Bearer hf_secret"}
    assert [(r.kind, r.range, r.authorization) for r in other.requests] == [
        ("tree", None, None),
        ("file", None, None),
        ("file", "bytes=1000-", None),
    ]


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_the_token_file_is_read_however_it_was_saved(hub, user, encoding):
    user.cache.mkdir(parents=True)
    (user.cache.parent / "token").write_bytes(" hf_saved\r\n".encode(encoding))
    user.pull()
    user.pull(HF_TOKEN="hf_given")
    user.pull(HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    sent = [request.authorization for request in hub.requests if request.kind == "revision"]
    assert sent == ["Bearer hf_saved", "Bearer hf_given", None]


def test_a_token_with_a_line_break_is_refused_and_not_shown(hub, user):
    message = user.refusal(HF_TOKEN="hf_secret\r\nX-More: 1")
    assert "HF_TOKEN does not hold a token" in message
    assert "hf_secret" not in message
    assert not hub.requests


def test_a_redirect_loop_is_refused(hub, user):
    hub.scripts["file"] = [redirect("")] * 11
    assert "redirects more than 10 times" in user.refusal()


def test_a_redirect_to_a_local_file_is_refused(hub, user, tmp_path):
    (tmp_path / "local").write_bytes(DATA)
    hub.scripts["file"] = [answer(302, Location=(tmp_path / "local").as_uri())]
    assert "expected https://" in user.refusal()


def test_concurrent_pulls_download_once(hub, user):
    def slowly(handler):
        while [request.kind for request in hub.requests].count("tree") < 4:
            if hub.released.wait(0.01):
                return
        handler.serve_file()

    hub.scripts["file"] = [slowly]
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(lambda _: user.pull(), range(4)))
    assert [path.read_bytes() for path in paths] == [DATA]
    assert hub.fetched() == ["m.gguf"]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_pull_keeps_what_it_has(hub, user, build_dir, stop, status):
    hub.scripts["file"] = [stall(1000)]
    partial = user.folder / "blobs" / f"{OID}.incomplete"
    with subprocess.Popen([build_dir / "bin" / "tare", "pull", REPO], env=user.env) as process:
        while process.poll() is None and not (partial.exists() and partial.stat().st_size):
            time.sleep(0.01)
        process.send_signal(stop)
    assert process.returncode == status
    assert user.pull().read_bytes() == DATA
    assert ranges(hub) == [None, "bytes=1000-"]


def test_a_terminal_gets_a_bar(user, build_dir):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        command = [build_dir / "bin" / "tare", "pull", REPO]
        subprocess.run(command, env=user.env, stderr=stderr, check=True, timeout=60)
        os.write(terminal, b"END")
        text = b""
        while not text.endswith(b"END"):
            text += shown.read(4096)
    assert b"\r100% [####################] 1.4 MiB" in text


@pytest.mark.parametrize(("disabled", "log"), [("", b"Downloading m.gguf (1.4 MiB)\n"), ("1", b"")])
def test_a_log_gets_one_line_or_none(user, disabled, log):
    assert user.run("pull", REPO, HF_HUB_DISABLE_PROGRESS_BARS=disabled).stderr == log
