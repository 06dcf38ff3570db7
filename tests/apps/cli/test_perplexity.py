"""tare perplexity, against NumPy, transformers and llama-perplexity."""

import json
import random
import re
import resource
import shutil
import signal
import struct
import subprocess

import numpy as np
import pytest
from gguf import GGUFReader
from support.gguf_files import rewrite

CHUNK, CHUNKS = 300, 3  # more scored rows than one step holds


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    words = ["the", "of", "Hello", "sky", "blue", "42", "é", "\n"]
    path.write_text(" ".join(random.Random(1).choices(words, k=2000)), "utf-8")
    return path


@pytest.fixture(scope="module")
def sizes(text):
    return ["-f", text, "-c", CHUNK, "--chunks", CHUNKS]


@pytest.fixture(scope="module")
def score(succeed):
    return lambda model, *flags: json.loads(succeed("perplexity", "-m", model, "--json", *flags))


@pytest.fixture(scope="module")
def base(score, model, sizes, tmp_path_factory):
    path = tmp_path_factory.mktemp("base") / "base.kld"
    score(model, *sizes, "--kl-divergence-base", path)
    return path


@pytest.fixture(scope="module")
def other_model(model, tmp_path_factory):
    (norm,) = (t for t in GGUFReader(model).tensors if t.name == "output_norm.weight")
    changed = {norm.name: norm.data * np.linspace(0.5, 1.5, norm.data.size, dtype=np.float32)}
    return rewrite(model, tmp_path_factory.mktemp("other") / "other.gguf", tensors=changed)


def read_saved(path):
    """Returns the log-probabilities of each scored row, and the token that followed it."""
    data = path.read_bytes()
    magic, size, vocabulary, chunks = struct.unpack_from("<8s3i", data)
    assert magic == b"_logits_"
    tokens = np.frombuffer(data, "<i4", size * chunks, 20).reshape(chunks, size)
    layout = [
        ("scale", "<f4", 1),
        ("floor", "<f4", 1),
        ("steps", "<u2", vocabulary + vocabulary % 2),
    ]
    rows = np.frombuffer(data, layout, offset=20 + tokens.nbytes)
    values = rows["floor"] + rows["scale"] * rows["steps"][:, :vocabulary].astype(float)
    return values, tokens[:, size // 2 + 1 :].ravel()


def test_the_estimate_follows_from_the_saved_run(succeed, model, sizes, base):
    rows, following = read_saved(base)
    losses = -rows[np.arange(len(rows)), following]
    assert len(losses) == CHUNKS * (CHUNK // 2 - 1)
    printed = succeed("perplexity", "-m", model, *sizes).decode()
    value, error = map(
        float, re.fullmatch(r"Final estimate: PPL = (.*) \+/- (.*)\n", printed).groups()
    )
    assert value == pytest.approx(np.exp(losses.mean()), rel=1e-4)
    assert error == pytest.approx(value * losses.std(ddof=1) / np.sqrt(len(losses)), rel=1e-3)


def test_a_model_does_not_diverge_from_itself(score, model, base):
    result = score(model, "--kl-divergence", "--kl-divergence-base", base, "-b", 50)
    assert result["kl_divergence"] == pytest.approx(0, abs=1e-5)
    assert result["perplexity_ratio"] == pytest.approx(1, abs=1e-4)


def test_divergence_agrees_with_numpy(score, other_model, sizes, base, tmp_path):
    score(other_model, *sizes, "--kl-divergence-base", tmp_path / "other.kld")
    (p, _), (q, _) = read_saved(base), read_saved(tmp_path / "other.kld")
    expected = (np.exp(p) * (p - q)).sum(axis=1)
    result = score(other_model, "--kl-divergence", "--kl-divergence-base", base)
    assert expected.mean() > 1e-3
    assert result["kl_divergence"] == pytest.approx(expected.mean(), rel=1e-3)
    assert result["kl_divergence_median"] == pytest.approx(np.median(expected), rel=1e-2)
    assert result["kl_divergence_p99"] == pytest.approx(np.quantile(expected, 0.99), rel=1e-2)
    same_top = 100 * np.mean(p.argmax(axis=1) == q.argmax(axis=1))
    assert result["same_top_percent"] == pytest.approx(same_top, abs=0.5)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"<html>" + data, "not a saved run"),
        (lambda data: data[:-1], "save the run again"),
        (lambda data: data[:8] + b"\xff" * 4 + data[12:], "header is damaged"),
        (lambda data: data[:8] + b"\xff\xff\xff\x7f" * 3 + data[20:], "header promises"),
        (lambda data: data[:20] + b"\xff" * 4 + data[24:], "outside its vocabulary"),
        (lambda data: data[:-9000] + b"\xff" * 9000, "is damaged"),
    ],
)
def test_a_damaged_saved_run_is_refused(refusal, model, base, tmp_path, damage, cause):
    (tmp_path / "bad.kld").write_bytes(damage(base.read_bytes()))
    flags = ["--kl-divergence", "--kl-divergence-base", tmp_path / "bad.kld"]
    assert cause in refusal("perplexity", "-m", model, *flags, status=1)


def test_a_short_text_is_refused(refusal, model):
    assert "has 3 tokens" in refusal("perplexity", "-m", model, "-f", "-", stdin=b"777", status=1)


def test_saving_never_replaces_another_kind_of_file(refusal, model, sizes, text):
    before = text.read_bytes()
    call = ["perplexity", "-m", model, *sizes, "--kl-divergence-base", text]
    assert "not a saved run" in refusal(*call, status=1)
    assert text.read_bytes() == before


def test_a_failed_or_interrupted_save_keeps_the_earlier_run(
    refusal, start, model, text, base, tmp_path
):
    path = shutil.copyfile(base, tmp_path / "base.kld")
    long_text = tmp_path / "long.txt"
    long_text.write_bytes(text.read_bytes() * 100)
    call = ["perplexity", "-m", model, "-f", long_text, "--kl-divergence-base", path]

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    assert "File too large" in refusal(*call, status=1, preexec_fn=limit_files)
    process = start(*call)
    assert process.stderr.readline().startswith(b"tare: running on")
    assert process.stderr.readline().startswith(b"[1/")
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert path.read_bytes() == base.read_bytes()
    assert sorted(tmp_path.iterdir()) == [path, long_text]


@pytest.mark.full
def test_perplexity_agrees_with_transformers(score, models, sizes, text):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = models / "tiny-qwen3"
    tokens = AutoTokenizer.from_pretrained(folder)(text.read_text("utf-8").removesuffix("\n"))
    chunks = torch.tensor(tokens.input_ids[: CHUNKS * CHUNK]).reshape(CHUNKS, CHUNK)
    labels = chunks.clone()
    labels[:, : CHUNK // 2 + 1] = -100
    with torch.no_grad():
        loss = AutoModelForCausalLM.from_pretrained(folder)(chunks, labels=labels).loss
    assert score(folder, *sizes)["perplexity"] == pytest.approx(loss.exp().item(), rel=1e-3)


def test_llama_perplexity_and_tare_read_each_others_runs(score, model, other_model, text, tmp_path):
    if not shutil.which("llama-perplexity"):
        pytest.skip("llama-perplexity is not on the PATH")

    def peer(label, path, *flags):
        """Returns the figure after a label. The peer may exit before its log is all written."""
        call = list(map(str, ["llama-perplexity", "-m", path, "-t", 1, "-c", 256, *flags]))
        for _ in range(20):
            printed = subprocess.check_output(call, stderr=subprocess.STDOUT).decode()
            if match := re.search(label + r" +(\S+) ", printed):
                return float(match[1])
        pytest.fail(printed)

    save = ["-f", text, "--chunks", 2, "--kl-divergence-base"]
    ours, theirs = tmp_path / "ours.kld", tmp_path / "theirs.kld"
    expected = peer("PPL =", model, *save, theirs)
    assert score(model, "-c", 256, *save, ours)["perplexity"] == pytest.approx(expected, rel=1e-3)

    compare = ["--kl-divergence", "--kl-divergence-base"]
    expected = peer("Mean +KLD:", other_model, *compare, ours)
    assert score(other_model, *compare, theirs)["kl_divergence"] == pytest.approx(
        expected, rel=1e-2
    )
