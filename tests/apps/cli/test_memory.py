"""tare plan and tare audit."""

import itertools
import json
import re

import pytest
from apps.cli.pictures import paint


def test_the_plans_lines_add_up(succeed, model):
    plan = json.loads(succeed("plan", "-m", model, "-c", 1024, "-b", 64, "--json"))
    assert (plan["context_tokens"], plan["batch_rows"], plan["fits"]) == (1024, 64, True)
    for place, total in plan["total"].items():
        assert total == sum(line[place] for line in plan["by_purpose"].values())
    assert plan["total"]["shared_bytes"] == model.stat().st_size
    table = succeed("plan", "-m", model).decode()
    assert all(word in table for word in [*plan["by_purpose"], "total", "It fits"])


def test_further_sessions_cache_types_and_copied_weights_are_planned(succeed, model):
    def plan(*flags):
        return json.loads(succeed("plan", "-m", model, "--json", *flags))["by_purpose"]

    assert plan("-np", 3)["cache"]["private_bytes"] == 3 * plan()["cache"]["private_bytes"]
    caches = [plan(*flags.split())["cache"] for flags in ("", "-ctk q8_0", "-ctk q8_0 -ctv q8_0")]
    assert caches[0]["private_bytes"] > caches[1]["private_bytes"] > caches[2]["private_bytes"]
    assert plan("--no-mmap")["weights"]["private_bytes"] >= model.stat().st_size


def test_a_plan_that_does_not_fit_exits_1_as_its_run_does(tare, refusal, model):
    flags = ["-m", model, "-c", 1_000_000, "--memory-limit", "1.5MiB"]
    result = tare("plan", *flags)
    assert result.returncode == 1
    assert b"It does not fit" in result.stdout
    assert b"1.5 MiB is available" in result.stderr
    refusal("run", *flags, "-p", "hi", status=1)


@pytest.mark.usefixtures("unsanitized")
def test_the_plans_total_bounds_a_run_that_fills_it(succeed, answer, model):
    flags = ["-c", 2048, "-t", 2]
    plan = json.loads(succeed("plan", "-m", model, *flags, "--json"))
    run = answer(*flags, "-n", -2, "--show-memory", stdin=b"7" * 2000)
    assert run["finish"] == "context_full"
    assert run["memory"]["while_loaded"]["private_bytes"] <= plan["total"]["private_bytes"]


@pytest.mark.usefixtures("unsanitized")
@pytest.mark.parametrize("name", ["tiny-qwen2.gguf", "tiny-qwen3moe"])
def test_an_audit_passes(succeed, models, name):
    audit = json.loads(succeed("audit", "-m", models / name, "--cycles", 20, "-t", 2, "--json"))
    assert audit["passed"]
    assert len(audit["cycles"]) == 20
    for cycle in audit["cycles"]:
        assert (cycle["while_loaded"]["threads"], cycle["after_close"]["threads"]) == (2, 1)
        assert 0 < cycle["ledger_private_bytes"] <= audit["plan_peak_private_bytes"]


@pytest.mark.usefixtures("unsanitized")
@pytest.mark.parametrize(
    "kind", ["private memory", "mappings", "descriptors", "threads", "nothing"]
)
def test_an_audit_fails_on_a_deliberate_leak(tare, model, with_faults, kind):
    result = tare("audit", "-m", model, "--cycles", 5, env=with_faults | {"LEAK": kind})
    if kind == "nothing":
        assert result.returncode == 0, result.stderr
        assert b"No growth in 5 cycles" in result.stdout
    else:
        assert result.returncode == 1
        assert f"{kind} grew".encode() in result.stderr


@pytest.mark.usefixtures("unsanitized")
@pytest.mark.parametrize(
    "call",
    [
        "run -n 2 -i",
        "run -n 2 --json -no-cnv",
        "plan --json",
        "audit --cycles 1 -n 1 --json",
        "bench -p 0 -n 1 -np 2 -r 1 --json",
        "perplexity -f - -c 4 --kl-divergence-base saved",
        "inspect",
        "tokenize",
        "template --input -",
    ],
)
def test_running_out_of_memory_at_any_point_is_an_error(tare, model, with_faults, tmp_path, call):
    for granted in itertools.count():
        env = with_faults | {"RESERVATIONS": str(granted)}
        result = tare(*call.split(), "-m", model, stdin=b'{"messages": []}', env=env, cwd=tmp_path)
        if result.returncode == 0:
            break
        assert result.returncode == 1
        assert re.search(b"memory|stack", result.stderr), result.stderr
        assert not list(tmp_path.iterdir())
    assert granted > 1


@pytest.mark.full
@pytest.mark.usefixtures("unsanitized")
@pytest.mark.parametrize("call", ["--image a.png", "--each .", "--each . --jsonl a --overwrite"])
def test_running_out_of_memory_with_pictures_is_an_error(tare, seeing, with_faults, tmp_path, call):
    paint(tmp_path / "a.png")
    flags = [*seeing, *call.split(), "-s", 7, "--temp", 5, "--ignore-eos", "-r", " t", "-n", 500]
    for granted in itertools.count():
        env = with_faults | {"RESERVATIONS": str(granted)}
        result = tare("run", *flags, env=env, cwd=tmp_path)
        if result.returncode == 0:
            break
        assert result.returncode == 1
        assert re.search(b"memory|stack", result.stderr), result.stderr
        assert {path.name for path in tmp_path.iterdir()} <= {"a.png", "a"}
    assert granted > 1
