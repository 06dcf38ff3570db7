"""Runs a real ComfyUI, headless on the CPU, on a loopback port and in a folder of its own.

TARE_COMFYUI names its checkout, and TARE_COMFYUI_PYTHON a Python that has its requirements.
"""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

PATIENCE_SECONDS = 600


def checkout_and_python():
    """Skips the test if there is no ComfyUI."""
    if not os.environ.get("TARE_COMFYUI"):
        pytest.skip("TARE_COMFYUI does not name a checkout of ComfyUI")
    return Path(os.environ["TARE_COMFYUI"]), os.environ.get("TARE_COMFYUI_PYTHON", sys.executable)


def wait_until(condition, what):
    """Returns the first true value that `condition` gives."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def node(class_type, **inputs):
    """One entry of a graph. A link is [the other node's key, its output's index]."""
    return {"class_type": class_type, "inputs": inputs}


class ComfyUI:
    """A context manager. `links` maps paths under `base`, such as "custom_nodes/NAME",
    "models/LLM/a.gguf" or "input/a.png", to what they should point at."""

    def __init__(self, base, links, arguments=(), environment=None):
        checkout, python = checkout_and_python()
        self.base = Path(base)
        for folder in ("custom_nodes", "input", "models", "user"):
            (self.base / folder).mkdir(parents=True, exist_ok=True)
        for name, target in links.items():
            (self.base / name).parent.mkdir(parents=True, exist_ok=True)
            (self.base / name).symlink_to(Path(target).resolve())
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        command = [python, checkout / "main.py", "--cpu", "--disable-api-nodes"]
        command += ["--listen", "127.0.0.1", "--port", str(port), "--base-directory", self.base]
        command += ["--database-url", "sqlite:///:memory:", *arguments]
        with open(self.base / "log", "wb") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.base,
                env=dict(environment or os.environ, HF_HUB_OFFLINE="1"),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(self._answers, "ComfyUI to start")
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return (self.base / "log").read_text(errors="replace")

    def _answers(self):
        try:
            return self.request("/queue")
        except OSError:
            return None

    def request(self, path, body=None):
        """GETs, or POSTs `body`. Returns the JSON answer, if there is one."""
        assert self.process.poll() is None, f"ComfyUI has ended:\n{self.log[-4000:]}"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}
        )
        try:
            with self._opener.open(request, timeout=PATIENCE_SECONDS) as answer:
                return json.loads(answer.read() or "null")
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{path}: {error.code}: {error.read().decode()}") from None

    def queue(self, graph, client_id=None):
        """Returns the prompt's id."""
        return self.request("/prompt", {"prompt": graph, "client_id": client_id})["prompt_id"]

    def history(self, prompt_id):
        """Waits for a prompt to end, and returns its "status" and "outputs"."""
        return wait_until(lambda: self.request(f"/history/{prompt_id}"), "a graph")[prompt_id]

    def run(self, graph):
        """Returns the outputs by node, of a graph that must succeed."""
        history = self.history(self.queue(graph))
        assert history["status"]["status_str"] == "success", history["status"]["messages"][-1]
        return history["outputs"]

    def free(self, forget_outputs=False, keep=None):
        """Presses "Unload models", or "Free model and node cache", and waits for it.

        ComfyUI frees after a graph, so it has done so once a second one has run. A graph drops the
        cached outputs of nodes that it lacks: `keep` is one that has those which should stay."""
        self.request("/free", {"unload_models": True, "free_memory": forget_outputs})
        for _ in range(2):
            self.run(keep or {"wait": node("PreviewAny", source="")})

    def usage(self):
        """What Linux says that the process holds."""
        proc = Path("/proc", str(self.process.pid))
        status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
        tasks = list((proc / "task").iterdir())
        return {
            "private_bytes": 1024 * sum(int(status[n].split()[0]) for n in ("RssAnon", "VmSwap")),
            "threads": len(tasks),
            "descriptors": len(list((proc / "fd").iterdir())),
            "maps": (proc / "maps").read_text(),
        }
