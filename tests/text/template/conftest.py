"""The two renderers that the tests compare: tare's, and jinja2 as transformers sets it up."""

import functools
import json
import subprocess
import warnings
from dataclasses import dataclass

import pytest

STATUSES = {0: "ok", 6: "limit", 9: "template"}


@dataclass
class Rendering:
    status: str
    text: str  # or the error's message
    peak_bytes: int = 0


@pytest.fixture(scope="session")
def render(build_dir):
    """U+E0FF stands for the guard byte, on the way in and out."""
    command = [build_dir / "tests" / "text_template_render"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tool:

        def run(source, variables=None):
            request = {"source": source, "variables": variables or {}}
            tool.stdin.write(json.dumps(request, ensure_ascii=False).encode() + b"\n")
            tool.stdin.flush()
            header = tool.stdout.readline()
            assert header, f"the renderer died on {source[:500]!r}"
            status, size, peak = map(int, header.split())
            text = tool.stdout.read(size).replace(b"\xff", "\ue0ff".encode()).decode()
            return Rendering(STATUSES[status], text, peak)

        yield run
    assert tool.returncode == 0


@pytest.fixture(scope="session")
def reference():
    from transformers.utils.chat_template_utils import _compile_jinja_template

    compiled = functools.lru_cache(maxsize=1)(_compile_jinja_template)

    def run(source, variables=None):
        try:
            with warnings.catch_warnings(action="ignore"):
                return Rendering("ok", compiled(source).render(variables or {}))
        except Exception as error:
            return Rendering("template", str(error))

    return run


@pytest.fixture(scope="session")
def compare(render, reference):
    """Asserts that all cases give the same text, or that both renderers refuse them. Returns how
    many gave text."""

    def run(cases):
        differences, rendered = [], 0
        for source, variables in cases:
            ours, theirs = render(source, variables), reference(source, variables)
            rendered += theirs.status == "ok"
            if ours.status != theirs.status or (ours.status == "ok" and ours.text != theirs.text):
                differences.append(f"{source[:400]!r}\n  tare: {ours.text[:300]!r}")
                differences[-1] += f"\n  jinja2: {theirs.text[:300]!r}"
        assert not differences, "\n".join(sorted(differences, key=len)[:25])
        return rendered

    return run
