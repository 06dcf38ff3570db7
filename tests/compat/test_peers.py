"""Programs give on tare-llama what they give on llama.cpp. Each peer is named by two variables:

    TARE_LLAMA_B9222_SOURCE, TARE_LLAMA_NEWER_SOURCE    its source, for examples/
    TARE_LLAMA_B9222_BUILD, TARE_LLAMA_NEWER_BUILD      an installed prefix, or its build folder

TARE_LLAMA_MODEL names a real chat model in F32, such as SmolLM2-135M-Instruct."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# The two round differently within attention.
LOGIT_TOLERANCE = 0.01  # of the largest logit shown

pytestmark = pytest.mark.full


def given(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set; see tests/compat/test_peers.py")
    return Path(os.environ[variable])


@dataclass
class Peer:
    is_b9222: bool
    source: Path
    flags: list[str]


def flags_for(includes, libraries, *names):
    found = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-Wl,--allow-shlib-undefined"]
    return [*(f"-I{path}" for path in includes), *found, *(f"-l{name}" for name in names), "-lm"]


@pytest.fixture(scope="module", params=["B9222", "NEWER"])
def peer(request):
    source = given(f"TARE_LLAMA_{request.param}_SOURCE")
    build = given(f"TARE_LLAMA_{request.param}_BUILD")
    if (build / "include").is_dir():
        places = [build / "include"], build / "lib"
    else:
        places = [source / "include", source / "ggml" / "include"], build / "bin"
    return Peer(request.param == "B9222", source, flags_for(*places, "llama", "ggml", "ggml-base"))


@pytest.fixture
def build_both(build_dir, peer, tmp_path):
    def build(compiler, source, *options):
        ours = flags_for([ROOT / "compat" / "llama" / "include"], build_dir / "lib", "tare-llama")
        for name, flags in (
            ("ours", [*ours, "-Wall", "-Wextra", "-Werror"]),
            ("theirs", peer.flags),
        ):
            subprocess.run([compiler, *options, source, "-o", tmp_path / name, *flags], check=True)
        return tmp_path / "ours", tmp_path / "theirs"

    return build


def output_of(program, *arguments, stdin=""):
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"}  # llama.cpp's four would spin on few cores
    command = [program, *arguments]
    result = subprocess.run(command, input=stdin.encode(), env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-3000:]
    return result.stdout.decode(errors="replace")


def test_simple_gives_the_same_text(peer, build_both):
    model = given("TARE_LLAMA_MODEL")
    programs = build_both("c++", peer.source / "examples" / "simple" / "simple.cpp")
    ours, theirs = (output_of(one, "-m", model, "-n", "24", "The sky is blue") for one in programs)
    assert len(theirs) > 60
    assert ours == theirs


def test_simple_chat_gives_the_same_text(peer, build_both, tmp_path):
    """It asks for a random seed, so a header that comes before it fixes one. b9222 draws no number
    when one candidate is left, and so parts from later builds; it gets the likeliest token."""
    model, fixed = given("TARE_LLAMA_MODEL"), tmp_path / "fixed.h"
    sampler = "llama_sampler_init_greedy()" if peer.is_b9222 else "llama_sampler_init_dist(1)"
    fixed.write_text(f'#include "llama.h"\n#define llama_sampler_init_dist(seed) {sampler}\n')
    source = peer.source / "examples" / "simple-chat" / "simple-chat.cpp"
    questions = "In one sentence, what is the capital of France?\nAnd the capital of Italy?\n\n"
    ours, theirs = (
        output_of(program, "-m", model, "-c", "256", stdin=questions)
        for program in build_both("c++", source, "-include", fixed)
    )
    assert "Paris" in theirs and theirs.count("> ") == 3
    assert ours == theirs


def comparable(text, peer):
    """llama.cpp gives metadata in no order. For b9222's draws, see above."""
    lines = text.splitlines()
    metadata = sorted(line for line in lines if line.startswith("meta "))
    rest = [line for line in lines if not line.startswith("meta ")]
    return metadata + [line for line in rest if not (peer.is_b9222 and " dist seed " in line)]


@pytest.mark.parametrize("name", ["tiny-qwen3.gguf", "tiny-llama.gguf", "real"])
def test_each_call_gives_the_same(peer, build_both, models, name):
    model = given("TARE_LLAMA_MODEL") if name == "real" else models / name
    options = ["-DPENALTIES_LACK_N_VOCAB"] if peer.is_b9222 else []
    programs = build_both("cc", Path(__file__).with_name("tool_transcript.c"), *options)
    ours, theirs = (comparable(output_of(program, model), peer) for program in programs)
    assert len(ours) == len(theirs) > 500
    differences = []
    for mine, other in zip(ours, theirs, strict=True):
        if other.startswith("~ ") and mine.startswith("~ "):
            values, expected = ([float(x) for x in line.split()[1:]] for line in (mine, other))
            if values == pytest.approx(expected, abs=LOGIT_TOLERANCE * max(map(abs, expected))):
                continue
        if mine != other:
            differences.append(f"ours   {mine}\ntheirs {other}")
    assert not differences, "\n".join(differences[:20])
