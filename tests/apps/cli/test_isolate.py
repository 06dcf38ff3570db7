"""--isolate runs the back end in a worker, and `audit` counts that too."""

import json

import pytest


@pytest.fixture
def audit(succeed, model):
    def run(*arguments, **options):
        flags = ["-m", model, "--cycles", 2, "-n", 2, "-t", 2, "--json"]
        return json.loads(succeed("audit", *flags, *arguments, **options))

    return run


def test_the_answer_is_the_same(answer, program):
    worker = program.with_name("tare-worker")
    inside = answer("-p", "Hello")["text"]
    assert answer("-p", "Hello", "--isolate")["text"] == inside
    assert answer("-p", "Hello", "--isolate", "--worker", worker)["text"] == inside


def test_a_missing_worker_is_named_and_the_last_flag_counts(succeed, refusal, model, tmp_path):
    flags = ["--isolate", "--worker", tmp_path / "missing"]
    run = ["run", "-m", model, "-p", "Hello", "-n", 1, *flags]
    assert f"{tmp_path}/missing: no such file" in refusal(*run, status=1)
    succeed(*run, "--no-isolate")
    assert b"missing: no such file" in succeed("devices", *flags)


def test_the_worker_is_not_run_by_hand(start, program):
    process = start(executable=program.with_name("tare-worker"))
    assert b"not run by hand" in process.communicate(timeout=120)[1]
    assert process.returncode == 2


def test_audit_counts_the_worker(audit, unsanitized):
    inside, isolated = audit()["cycles"][-1], audit("--isolate")
    assert isolated["passed"]
    assert inside["workers"] == 0
    for cycle in isolated["cycles"]:
        assert (cycle["workers"], cycle["workers_after_close"]) == (1, 0)
        for figure in ("private_bytes", "threads", "descriptors"):
            assert cycle["while_loaded"][figure] > inside["while_loaded"][figure]
        for figure in ("threads", "descriptors"):
            assert cycle["after_close"][figure] == isolated["before"][figure]


@pytest.mark.parametrize("driver", ["debian"], indirect=True)
def test_an_isolated_driver_keeps_nothing(audit, driver, unsanitized):
    flags = ["--isolate", "-dev", "vulkan", "-ngl", 1]
    report = audit(*flags, env=driver.environment(validate=False), timeout=600)
    assert [cycle["workers"] for cycle in report["cycles"]] == [2, 2]
    assert report["kept_private_bytes"] < 2**20
