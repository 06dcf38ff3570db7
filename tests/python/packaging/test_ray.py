"""examples/caption_dataset.py on a local Ray cluster, in a network that has only a loopback."""

import contextlib
import importlib.util
import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import tare
from PIL import Image

pytestmark = pytest.mark.full

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "caption_dataset.py"
ALONE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
TRACE = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=connect,bind,sendto", "--output"]
PICTURES, WORKERS, TOKENS, PROMPT = 120, 2, 100, "What is this?"
PATIENCE_SECONDS = 600


@pytest.fixture
def ray_folder():
    """Short, since Ray keeps its sockets in it."""
    if not importlib.util.find_spec("ray"):
        pytest.skip("Ray is not installed; `make test-full` installs it")
    if (
        not shutil.which("unshare")
        or subprocess.run([*ALONE, *TRACE, os.devnull, "true"]).returncode
    ):
        pytest.skip("this takes unshare, ip, strace and the right to make a network namespace")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield folder


def write_pictures(folder):
    folder.mkdir()
    generator = np.random.default_rng(7)
    paths = [folder / f"picture {index} ü.png" for index in range(PICTURES)]
    for path in paths:
        colours = generator.integers(0, 256, (2, 2, 3), dtype=np.uint8)
        Image.fromarray(colours).resize((96, 64)).save(path)
    return paths


def mappings_of(path):
    """By process: the system's account of its mapping of this file, with sizes in KiB."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if str(path) not in (process / "maps").read_text(errors="replace"):
                continue
            text = (process / "smaps").read_text(errors="replace")
            pattern = rf"^\S+ (\S+) .* {re.escape(str(path))}\n((?:\w+:.*\n)+)"
            for access, lines in re.findall(pattern, text, re.MULTILINE):
                sizes = {name: int(size) for name, size in re.findall(r"(\w+): +(\d+) kB", lines)}
                found[int(process.name)] = sizes | {"access": access}
    return found


def wait_for(find, job, log):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := find()):
        assert job.poll() is None and time.monotonic() < deadline, log.read_text()
        time.sleep(0.05)
    return found


def test_workers_share_the_weights_and_one_can_be_lost(ray_folder, models, tmp_path):
    # Copies, so that no process but this cluster's has them mapped.
    model = Path(shutil.copy(models / "tiny-qwen3vl.gguf", tmp_path))
    projector = Path(shutil.copy(models / "tiny-qwen3vl-mmproj.gguf", tmp_path))
    pictures = write_pictures(tmp_path / "pictures")
    broken = tmp_path / "pictures" / "broken.png"
    broken.write_bytes(pictures[0].read_bytes()[:60])
    output, log, calls = (tmp_path / name for name in ("captions.jsonl", "log", "calls"))
    unfinished = tmp_path / "captions.jsonl.partial"

    def rows_done():
        return unfinished.read_text().count("\n") if unfinished.exists() else 0

    def busy_workers():
        found = mappings_of(model) if rows_done() else {}
        is_read = [mapping["Rss"] > mapping["Size"] / 2 for mapping in found.values()]
        return found if is_read == [True] * WORKERS else None

    command = [sys.executable, EXAMPLE, model, tmp_path / "pictures", output]
    command += ["--mmproj", projector, "--prompt", PROMPT]
    command += ["--max-tokens", str(TOKENS), "--workers", str(WORKERS)]
    with log.open("w") as file:
        job = subprocess.Popen(
            [*ALONE, *TRACE, calls, *command],
            env=os.environ | {"RAY_TMPDIR": ray_folder},
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        workers = wait_for(busy_workers, job, log)
        done_before_loss = rows_done()
        lost, kept = workers
        os.kill(kept, signal.SIGSTOP)  # or it might finish the job before a successor starts
        os.kill(lost, signal.SIGKILL)
        try:
            wait_for(lambda: mappings_of(model).keys() - workers.keys(), job, log)
        finally:
            os.kill(kept, signal.SIGCONT)
        job.wait(PATIENCE_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.wait()

    # The system charges each worker its share of a page.
    for mapping in workers.values():
        assert "w" not in mapping["access"] and mapping["Anonymous"] == 0
        assert mapping["Pss"] < 0.6 * mapping["Rss"]
    assert sum(mapping["Pss"] for mapping in workers.values()) <= mapping["Size"]
    assert done_before_loss < PICTURES / 2

    assert job.returncode == 1 and f"1 of {PICTURES + 1} pictures" in log.read_text()
    rows = [json.loads(line) for line in output.read_text().splitlines()]
    assert sorted(row["path"] for row in rows) == sorted(map(str, [*pictures, broken]))
    assert [row["path"] for row in rows if row["error"]] == [str(broken)]
    with tare.Model(model, projector=projector, threads=1) as alone:
        expected = {
            str(path): alone.chat(PROMPT, images=[path], max_tokens=TOKENS, temperature=0).text
            for path in pictures
        }
    assert len(set(expected.values())) > PICTURES / 2
    assert {row["path"]: row["caption"] for row in rows if not row["error"]} == expected

    named = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(.+?)"', calls.read_text()))
    addresses = [ipaddress.ip_address(name.removeprefix("::ffff:")) for name in named]
    assert addresses and [address for address in addresses if not address.is_loopback] == []
