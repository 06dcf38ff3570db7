"""A tiny model, and short ways to call the command line with it."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from apps.cli.terminal import Terminal


@pytest.fixture(scope="session")
def model(models):
    return models / "tiny-qwen2.gguf"


@pytest.fixture(scope="session")
def seeing(models):
    """The flags of a vision model that gives small pictures few tokens."""
    projector = models / "tiny-qwen3vl-mmproj.gguf"
    model = models / "tiny-qwen3vl.gguf"
    return ["-m", model, "--mmproj", projector, "--image-min-tokens", 1, "-t", 1]


@pytest.fixture(scope="session")
def program(build_dir):
    return build_dir / "bin" / "tare"


@pytest.fixture(scope="session")
def succeed(tare):
    """Returns the standard output of a call that must succeed."""

    def run(*arguments, **options):
        result = tare(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="session")
def refusal(tare):
    """Returns the message of a call that must fail with no result."""

    def run(*arguments, status, **options):
        result = tare(*arguments, **options)
        assert (result.returncode, result.stdout) == (status, b""), result.stderr
        return result.stderr.decode()

    return run


@pytest.fixture(scope="session")
def answer(succeed, model):
    """Returns the object of a short, greedy run. Later flags override those."""

    def run(*arguments, **options):
        greedy = ["-m", model, "-n", 12, "--temp", 0, "--ignore-eos", "--json"]
        return json.loads(succeed("run", *greedy, *arguments, **options))

    return run


@pytest.fixture(scope="session")
def token_of(succeed, model):
    def run(text):
        (token,) = json.loads(succeed("tokenize", "-m", model, "--ids", stdin=text.encode()))
        return token

    return run


@pytest.fixture
def unsanitized(program):
    if b"__asan_init" in program.read_bytes() or b"__tsan_init" in program.read_bytes():
        pytest.skip("a sanitizer's own memory would be measured")


@pytest.fixture(scope="session")
def with_faults(tmp_path_factory):
    """An environment that preloads faults.c."""
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    source = Path(__file__).with_name("faults.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library], check=True)
    return os.environ | {"LD_PRELOAD": str(library)}


@pytest.fixture
def start(program):
    """Starts the command line on pipes, and ends it with the test."""
    processes = []

    def run(*arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen([program, *map(str, arguments)], **pipes | options))
        return processes[-1]

    yield run
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def on_terminal(program):
    terminals = []

    def run(*arguments, **options):
        terminals.append(Terminal([program, *map(str, arguments)], **options))
        return terminals[-1]

    yield run
    for terminal in terminals:
        terminal.close()
