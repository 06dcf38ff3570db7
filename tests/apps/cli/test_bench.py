"""tare bench: which tests it runs, and how it reports them."""

import csv
import io
import json
import shutil
import statistics

import pytest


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
