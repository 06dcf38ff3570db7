"""Sleep, waking, and several models within one budget."""

import bisect
import contextlib
import json
import os
import resource
import select
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from apps.server.asking import (
    CHAT,
    ENDLESS,
    HELLO,
    PAINT,
    QUICK,
    ROOMY,
    content,
    metrics,
    wait_for_load,
)
from support.server import Reply, Server, wait_until

ASK = {"messages": HELLO}
NOTHING = {"private_bytes": 0, "shared_bytes": 0, "device_bytes": 0}


def awake(server):
    return {name for name, model in server.models().items() if model["state"] == "awake"}


def test_an_idle_server_sleeps_while_it_is_watched_and_wakes_for_work(model):
    def look():
        for path in ("/health", "/metrics", "/v1/models", "/memory", "/"):
            assert server.get(path).status == 200
        return server.get("/props").json

    with Server("-m", model, "-a", "m", *QUICK, "--sleep-idle-seconds", 1) as server:
        expected, props = content(server.post(CHAT, ASK)), look()
        wait_until(lambda: time.sleep(0.1) or look()["is_sleeping"])
        assert look() == props | {"is_sleeping": True}
        assert server.models()["m"]["ledger"] == NOTHING
        assert server.get("/models").json["data"][0]["status"] == {"value": "sleeping"}
        assert metrics(server)["tare:model_loads_total"] == 1
        assert content(server.post(CHAT, ASK)) == expected
        assert metrics(server)["tare:model_loads_total"] == 2


@pytest.mark.parametrize("flags", [[], ["--no-mmap"], ["--isolate"]])
def test_sleep_gives_back_threads_descriptors_mappings_and_memory(model, is_sanitized, flags):
    def sleep():
        assert server.post("/sleep").json == {"success": True}
        wait_until(lambda: server.threads() == 1 and metrics(server)["tare:connections"] == 1)

    with Server("-m", model, *QUICK, "-t", 2, "-c", 2048, *flags) as server:
        sleep()
        descriptors = server.descriptors()
        with ThreadPoolExecutor(8) as pool:
            padded = ASK | {"padding": "x" * 500_000}
            assert len(set(pool.map(lambda _: content(server.post(CHAT, padded)), range(8)))) == 1
        sleep()
        wait_until(lambda: server.descriptors() <= descriptors)
        assert model.name not in Path(f"/proc/{server.pid}/maps").read_text()
        assert not Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text()
        if not is_sanitized:
            system = server.get("/memory").json["system"]
            assert server.private_bytes() < 2 << 20
            assert abs(system["private_bytes"] - server.private_bytes()) < 256 << 10


def test_sleep_gives_back_a_gpu_and_its_driver(model, driver_named):
    environment = driver_named("debian").environment(validate=False)
    with Server("-m", model, "-a", "m", *QUICK, "-dev", "Vulkan0", env=environment) as server:
        expected = content(server.post(CHAT, ASK))
        assert server.models()["m"]["ledger"]["device_bytes"]
        assert server.post("/sleep").status == 200
        assert server.get("/memory").json["ledger"]["device_bytes"] == 0
        wait_until(lambda: server.threads() == 1)
        assert content(server.post(CHAT, ASK)) == expected


def test_a_model_that_no_longer_fits_gives_503_and_stays_asleep(model, unsanitized):
    with Server("-m", model, *QUICK, "-c", 1_000_000, "-np", 1) as server:
        expected = content(server.post(CHAT, ASK))
        server.post("/sleep")
        limits = resource.prlimit(server.pid, resource.RLIMIT_DATA)
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (64 << 20, limits[1]))
        for path, body in [(CHAT, ASK), (CHAT, ASK | {"stream": True}), ("/models/load", {})]:
            reply = server.post(path, body)
            assert (reply.status, reply.error["type"]) == (503, "unavailable_error")
            assert "memory" in reply.error["message"] and server.get("/props").json["is_sleeping"]
        assert server.get("/health").status == 200
        resource.prlimit(server.pid, resource.RLIMIT_DATA, limits)
        assert content(server.post(CHAT, ASK)) == expected


def test_memory_can_run_out_anywhere_in_a_request(model, unsanitized):
    """The limit rises by small steps, from below what the request's thread takes."""

    def limit(size):
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (size, most))

    ask = ASK | {"logprobs": True, "top_logprobs": 20, "cache_prompt": False, "tools": []}
    with Server("-m", model, *QUICK, "-np", 1) as server:
        expected, refusals = content(server.post(CHAT, ask)), set()
        _, most = resource.prlimit(server.pid, resource.RLIMIT_DATA)
        wait_until(lambda: server.threads() == 1)
        status = Path(f"/proc/{server.pid}/status").read_text()
        used = int(status.split("VmData:")[1].split()[0]) << 10
        for room in [*range(0, 256, 32), *range(8000, 20000, 16)]:
            limit(used + (room << 10))
            with contextlib.suppress(ConnectionError):
                reply = server.post(CHAT, ask)
                if reply.status != 503:
                    break
                refusals.add(reply.body)
        limit(most)
        assert content(reply) == expected and len(refusals) >= 3


def test_a_file_that_changes_or_goes_is_loaded_again_when_it_can_be(models, model, tmp_path):
    path = shutil.copy(model, tmp_path / "m.gguf")
    with Server("-m", path, *QUICK) as server:
        first = content(server.post(CHAT, ASK))
        path.write_bytes((models / "tiny-qwen3.gguf").read_bytes())
        assert server.post(CHAT, ASK).status == 503
        assert content(server.post(CHAT, ASK)) != first
        server.post("/sleep")
        path.write_bytes(b"not a model")
        assert server.post(CHAT, ASK).status == 503
        shutil.copy(model, path)
        assert content(server.post(CHAT, ASK)) == first


def link(folder, sources):
    for name, source in sources.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(source)
    return folder


@pytest.fixture
def trio(model, tmp_path):
    return link(tmp_path, {f"{name}.gguf": model for name in "abc"})


def test_a_folders_models_are_found_with_their_projectors(models, model, tmp_path):
    seer, projector = models / "tiny-qwen3vl.gguf", models / "tiny-qwen3vl-mmproj.gguf"
    odd = 'a "b"\\ é\nc'
    sources = {
        f"{odd}.GGUF": model,
        "Seer-4B-Q8_0.gguf": seer,
        "mmproj-seer4b-F16.gguf": projector,
        "own/anything.gguf": seer,
        "own/mmproj-other-name.gguf": projector,
        "quants/q4.gguf": model,
        "quants/q8.gguf": model,
        "split-00001-of-00002.gguf": model,
        "split-00002-of-00002.gguf": model,
        "misled.gguf": model,
        "misled.mmproj.gguf": models / "tiny-llama.gguf",
        "folder": models / "tiny-qwen3vl",
        "painter": models / "z-image-tiny" / "diffusers",
        ".hidden.gguf": model,
        "notes.txt": model,
    }
    flags = ["--models-dir", link(tmp_path, sources), *QUICK, "-c", 256]
    with Server(*flags) as server, server.client() as client:
        seeing = {"Seer-4B-Q8_0", "own", "folder"}
        usable = seeing | {odd, "quants/q4", "quants/q8", "misled", "painter"}
        assert {found.id for found in client.models.list()} == usable | {"split"}
        assert client.models.retrieve("quants/q4").status == {"value": "unloaded"}
        assert not awake(server) and server.get("/props").json["is_sleeping"]
        for name in usable:
            assert server.post("/models/load", {"model": name}).json == {"success": True}
        assert {name for name, found in server.models().items() if found["vision"]} == seeing
        assert len(awake(server)) == 4
        assert metrics(server)["tare:model_loads_total", odd] == 1
        assert server.get("/props?model=own").json["modalities"]["vision"]

        for name in (str(model), f"{tmp_path}/misled.gguf", "misled.gguf", "own/../misled"):
            for path in (CHAT, "/models/load", "/models/unload"):
                assert server.post(path, ASK | {"model": name}).status == 404
        for body in (ASK, ASK | {"model": "painter"}):
            assert server.post(CHAT, body).error["param"] == "model"

        assert server.post("/models/unload", {"model": "own"}).json == {"success": True}
        assert client.models.retrieve("own").status == {"value": "unloaded"}
        assert server.post("/sleep").status == 200 and not awake(server)


def test_the_least_recently_used_sleeps_to_keep_within_the_budget(tare, models, model, trio):
    flags = ["-c", 100_000, "-np", 1, "-t", 1]
    plan = json.loads(tare("plan", "-m", model, *flags, "--json").stdout)
    limit = plan["peak_private_bytes"] * 5 // 2
    with Server("--models-dir", trio, *QUICK, *flags, "--memory-limit", limit) as server:
        answers = set()
        for name, expected in [("a", "a"), ("b", "ab"), ("a", "ab"), ("c", "ac"), ("b", "bc")]:
            answers.add(content(server.post(CHAT, ASK | {"model": name})))
            assert awake(server) == set(expected)
        assert len(answers) == 1


def test_nobody_sleeps_for_a_model_that_cannot_fit(tare, models, model, tmp_path):
    flags = ["-c", 100_000, "-np", 1, "-t", 1]
    link(tmp_path, {"small.gguf": model, "large.gguf": models / "tiny-mixed.gguf"})
    (tmp_path / "cut.gguf").write_bytes(model.read_bytes()[:-1000])
    plan = json.loads(tare("plan", "-m", model, *flags, "--json").stdout)
    limit = plan["peak_private_bytes"] * 11 // 10
    for most in 1, 2:
        limits = "--memory-limit", limit, "--models-max", most
        with Server("--models-dir", tmp_path, *QUICK, *flags, *limits) as server:
            assert content(server.post(CHAT, ASK | {"model": "small"}))
            assert server.post(CHAT, ASK | {"model": "large"}).status == 503
            assert b"cut.gguf" in server.post(CHAT, ASK | {"model": "cut"}).body
            assert awake(server) == {"small"}
    with Server("-m", model, *QUICK, *ROOMY, "--memory-limit", limit * 2) as server:
        assert server.get("/props").json["total_slots"] == 2


@pytest.fixture
def pair(models, model, tmp_path):
    return link(tmp_path, {"writer.gguf": model, "painter": models / "z-image-tiny" / "diffusers"})


@pytest.mark.parametrize("most", [1, 2])
def test_a_model_waits_for_the_memory_that_a_picture_will_take(tare, model, pair, most):
    flags = ["-c", 200_000, "-np", 1, "-t", 1]
    plan = json.loads(tare("plan", "-m", model, *flags, "--json").stdout)
    limits = "--memory-limit", plan["peak_private_bytes"], "--models-max", most
    with Server("--models-dir", pair, *QUICK, *flags, *limits) as server:
        with server.send(PAINT, {"prompt": "a", "steps": 1000, "size": "512x512"}):
            wait_until(lambda: server.models()["painter"]["ledger"]["private_bytes"] > 3 << 20)
            waiting = server.send(CHAT, ASK)
            assert not select.select([waiting], [], [], 0.5)[0]
        assert content(Reply.receive(waiting))


@pytest.mark.parametrize("most", [1, 2])
def test_a_diffuser_opens_in_the_memory_of_the_one_that_makes_way(models, tmp_path, most):
    link(tmp_path, dict.fromkeys("ab", models / "z-image-tiny" / "diffusers"))

    def serve(limit):
        flags = ["--models-max", most, "--memory-limit", limit]
        return Server("--models-dir", tmp_path, *QUICK, *flags)

    def is_enough_for_one(limit):
        with serve(limit) as server:
            return server.post("/models/load", {"model": "a"}).status == 200

    step = 8 << 10
    limits = range(step, 4 << 20, step)
    least = bisect.bisect(limits, False, key=is_enough_for_one)
    with serve(limits[least] + step) as server:
        for name in "ab":
            reply = server.post("/models/load", {"model": name})
            assert reply.status == 200, reply.body
            assert awake(server) == {name}
        assert least and server.models()["b"]["ledger"]["private_bytes"] > 2 * step  # so not both


def test_a_model_gets_the_gpu_of_the_one_that_makes_way(trio, cuda_standin):
    """On the CPU, where the other would leave it, its cache would not fit."""
    flags = ["-c", 400_000, "-np", 1, "--memory-limit", "128M", "--models-max", 1]
    flags += ["--cuda-library", cuda_standin("cuda"), "-dev", "auto"]
    environment = os.environ | {"TARE_CUDA_STANDIN": "memory=512M"}
    with Server("--models-dir", trio, *QUICK, *flags, env=environment) as server:
        for name in "ab":
            reply = server.post("/models/load", {"model": name})
            assert reply.status == 200, reply.body
            assert awake(server) == {name} and server.models()[name]["device"] == "CUDA0"


def test_a_busy_model_finishes_before_it_makes_way(trio):
    with Server("--models-dir", trio, *QUICK, *ROOMY, "--models-max", 1) as server:
        with server.send(CHAT, ENDLESS | {"model": "a"}):
            wait_for_load(server, running=1, name="a")
            with server.send(CHAT, ASK | {"model": "c"}):
                wait_for_load(server, running=0, queued=1, name="c")
            wait_for_load(server, running=0, name="c")
            assert content(server.post(CHAT, ASK | {"model": "a"}))
            waiting = server.send(CHAT, ASK | {"model": "b"})
            wait_for_load(server, running=0, queued=1, name="b")
            assert awake(server) == {"a"}
        expected = content(Reply.receive(waiting))
        assert awake(server) == {"b"}

        def ask(number):
            if number % 5 == 4:
                assert server.post("/sleep").status in (200, 409)
            return content(server.post(CHAT, ASK | {"model": "abc"[number % 3]}))

        with ThreadPoolExecutor(6) as pool:
            assert set(pool.map(ask, range(30))) == {expected}
