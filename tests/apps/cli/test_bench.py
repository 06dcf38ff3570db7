"""tare bench: which tests it runs, and how it reports them."""

import csv
import io
import json
import shutil
import statistics

import pytest
from gguf import GGUFReader
from model_maker.catalogue import TINY


def test_lists_give_every_combination(succeed, model):
    lists = ["-p", "8,0,40", "-n", 4, "-d", "0,16", "-np", "1,3", "-t", "1,2", "-b", 16]
    results = json.loads(succeed("bench", "-m", model, *lists, "-r", 1, "-o", "json"))
    names = ["pp8", "pp40", "tg4", "tg4 x3"]
    assert [(result["n_threads"], result["test"]) for result in results] == [
        (threads, name + depth) for threads in (1, 2) for depth in ("", " @ d16") for name in names
    ]


def test_the_figures_follow_from_the_samples(succeed, model):
    call = ["bench", "-m", model, "-p", 0, "-n", 4, "-np", 2, "-r", 3, "--cpu-kernels", "portable"]
    (result,) = json.loads(succeed(*call, "--json"))["results"]
    rates = [2 * 4 * 1e9 / ns for ns in result["samples_ns"]]
    assert len(rates) == 3
    assert result["samples_ts"] == pytest.approx(rates)
    assert result["avg_ts"] == pytest.approx(statistics.mean(rates))
    assert result["stddev_ts"] == pytest.approx(statistics.stdev(rates))
    assert result["max_ns"] == max(result["samples_ns"])
    assert result["cpu_kernels"] == "portable"
    assert "op_linear_ns" not in result


def test_every_format_holds_the_same_tests(succeed, model, tmp_path):
    path = shutil.copyfile(model, tmp_path / 'a "b", c.gguf')
    call = ["bench", "-m", path, "-p", 8, "-n", 2, "-r", 1, "-o"]
    rows = list(csv.DictReader(io.StringIO(succeed(*call, "csv").decode())))
    lines = [json.loads(line) for line in succeed(*call, "jsonl").splitlines()]
    for results in (rows, lines):
        assert [(r["test"], r["model_filename"]) for r in results] == [
            ("pp8", str(path)),
            ("tg2", str(path)),
        ]
    table = [line.split("|") for line in succeed(*call, "md").decode().splitlines() if "|" in line]
    assert [row[2].strip() for row in table[2:]] == ["pp8", "tg2"]


def bench(succeed, model, *flags):
    return json.loads(succeed("bench", "-m", model, *flags, "-o", "json"))


@pytest.mark.parametrize(("cache", "value_bytes"), [("f16", 2), ("q8_0", 34 / 32)])
def test_the_shares_follow_from_the_models_tensors(succeed, model, cache, value_bytes):
    sizes = ["-p", 40, "-n", 3, "-np", 2, "-d", 500, "-b", 16, "-ctk", cache, "-ctv", cache]
    prompt, generation = bench(succeed, model, *sizes, "-r", 2)
    tensors = GGUFReader(model).tensors  # the embeddings are tied, so a step reads them all
    matrices = [tensor for tensor in tensors if len(tensor.shape) == 2]
    for_every_row = ("blk.0.", "blk.1.attn")  # the last feed-forward layer is not counted
    row = sum(int(t.n_elements) for t in matrices if t.name.startswith(for_every_row))
    (logits,) = (int(t.n_elements) for t in matrices if t.name == "token_embd.weight")
    weights = sum(int(t.n_bytes) for t in tensors)
    shape = TINY["qwen2"]
    token = shape.layers * shape.kv_heads * shape.head_size * 2 * value_bytes
    for result, multiplies, size in (
        (prompt, 40 * row + logits, 3 * weights + (516 + 532 + 540) * token),
        (generation, 6 * (row + logits), 3 * weights + 2 * (501 + 502 + 503) * token),
    ):
        seconds = result["avg_ns"] / 1e9
        read = result["memory_share"] * result["limit_bytes_per_second"] * seconds
        assert read == pytest.approx(size, rel=0.01)  # norms and biases are too small to count
        if result["cpu_kernels"] != "portable":
            done = result["arithmetic_share"] * result["limit_multiplies_per_second"] * seconds
            assert done == pytest.approx(multiplies, rel=1e-4)


def test_the_limits_are_measured_once_for_each_number_of_threads(succeed, model):
    results = bench(succeed, model, "-p", 8, "-n", 2, "-t", "1,2", "--cpu-kernels", "portable")
    limits = [result["limit_bytes_per_second"] for result in results]
    assert limits[0] == limits[1] != limits[2] == limits[3]
    assert all(result["arithmetic_share"] is None for result in results)


def test_the_profile_covers_only_the_timed_repetitions(succeed, model):
    call = ["-p", 0, "-n", 2, "-d", 2000, "-r", 2, "--profile"]
    (result,) = bench(succeed, model, *call)
    times = {key: ns for key, ns in result.items() if key.startswith("op_")}
    assert times["op_attention_ns"] > 0 == times["op_experts_ns"]
    assert sum(times.values()) <= result["avg_ns"]
    table = succeed("bench", "-m", model, *call).decode()
    assert "| attention " in table and "GB/s" in table and "experts" not in table


def test_latencies_run_alone_unless_sizes_are_given(succeed, model):
    call = ["bench", "-m", model, "--first-token", "--cancel", "-c", 32768, "-r", 2, "-o", "json"]
    first, cancel = json.loads(succeed(*call))
    assert (first["test"], cancel["test"]) == ("first token", "cancel")
    assert first["avg_ts"] is cancel["avg_ts"] is None
    assert len(first["samples_ns"]) == len(cancel["samples_ns"]) == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("-p 0 -n 0", "nothing to measure"), ("-c 8", "512 tokens"), ("-p 0 -np 9 -b 8", "raise -b")],
)
def test_an_impossible_test_is_a_wrong_call(refusal, model, flags, cause):
    assert cause in refusal("bench", "-m", model, *flags.split(), status=2)
