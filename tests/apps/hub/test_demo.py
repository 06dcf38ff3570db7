"""scripts/demo, against a hub that lacks its first choices."""

import subprocess
from pathlib import Path

DEMO = Path(__file__).resolve().parents[3] / "scripts" / "demo"


def demo(user, build_dir):
    env = user.env | {"TARE_BUILD": str(build_dir)}
    return subprocess.run([DEMO], env=env, capture_output=True, timeout=120)


def test_the_demo_falls_back_and_says_so(hub, user, build_dir, models):
    hub.repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    hub.files = {path.name: path.read_bytes() for path in (models / "tiny-llama").iterdir()}
    result = demo(user, build_dir)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(b"falling back") == 3
    assert result.stdout


def test_the_demo_fails_when_nothing_downloads(user, build_dir):
    result = demo(user, build_dir)
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"No model downloaded" in result.stderr
