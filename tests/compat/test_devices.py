"""Devices are listed and chosen as in llama.cpp, on the stand-in drivers and lavapipe."""

import json
import re
import shutil
from pathlib import Path

import pytest

CPU, GPU = range(2)
FULL = pytest.mark.full  # opening an emulated card takes a second


def listed(result):
    """Each device's name and type, and a GPU's MiB."""
    rows = [line.split() for line in result.stdout.splitlines() if not line.startswith("answer")]
    return [(name, int(kind), int(kind) and int(mib)) for name, _, kind, mib in rows]


def place(result):
    return re.search(r"\.gguf: (.* on \w+|on the CPU)", result.stderr)[1]


@pytest.fixture
def two_cards(with_cuda):
    return with_cuda | {"TARE_CUDA_STANDIN": "devices=2 memory=2G"}


def test_back_ends_come_and_go(guest, two_cards):
    cards, cpu = [("CUDA0", GPU, 2048), ("CUDA1", GPU, 2048)], [("CPU", CPU, 0)]
    result = guest(
        "list unload=cuda list load=lib/libggml-cuda.so list unload=CUDA end list",
        environment=two_cards,
    )
    assert listed(result) == cards + cpu + cpu + cards + cpu + cards + cpu
    assert listed(guest("load=libggml-cpu.so init list", environment=two_cards)) == cpu


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        pytest.param("list", "3 of 3 layers on CUDA0", marks=FULL),
        ("list layers=0", "on the CPU"),
        ("main=1 layers=2", "2 of 3 layers on CUDA1"),
        ("main=-1", "on the CPU"),
        pytest.param("device=CUDA1 layers=99", "3 of 3 layers on CUDA1", marks=FULL),
        ("device=CPU", "on the CPU"),
        pytest.param("split=1 no-mmap", "3 of 3 layers on CUDA1", marks=FULL),
        ("unload=CUDA", "on the CPU"),
    ],
)
def test_parameters_choose_the_device(guest, two_cards, words, expected):
    assert place(guest(f"{words} model free-model end", environment=two_cards)) == expected


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("main=2", "main_gpu is 2"),
        ("split=0 split=1", "tensor_split names 2"),
        ("device=CUDA0 unload=CUDA", "devices[0]"),
    ],
)
def test_an_impossible_choice_is_named(guest, two_cards, words, name):
    assert name in guest(f"{words} model", environment=two_cards, status=1).stderr


@FULL
def test_a_model_outlives_its_back_end(guest, with_cuda):
    words = "list layers=2 threads=3 model unload=CUDA end context answer free-model free-context"
    result = guest(words, environment=with_cuda)
    assert place(result) == "2 of 3 layers on CUDA0"
    assert result.stdout.endswith(guest("layers=0 model context answer").stdout)


@pytest.mark.parametrize(
    ("visible", "names", "expected"),
    [
        (None, ["CPU"], "on the CPU"),
        ("", ["CPU"], "on the CPU"),
        ("0", ["Vulkan0", "CPU"], "3 of 3 layers on Vulkan0"),
        ("0,1", ["CPU"], "on the CPU"),
    ],
)
def test_a_software_device_is_used_only_if_made_visible(
    guest, driver_named, visible, names, expected
):
    environment = driver_named("debian").environment(validate=False)
    if visible is not None:
        environment["GGML_VK_VISIBLE_DEVICES"] = visible
    result = guest("model list free-model end", environment=environment)
    assert place(result) == expected
    assert [name for name, *_ in listed(result)] == names
    assert ("names the device 1" in result.stderr) == (visible == "0,1")


def test_visible_devices_are_renumbered(guest, driver_named, tmp_path):
    """Two copies of the driver are two devices."""
    lavapipe = driver_named("debian")
    environment = lavapipe.environment(validate=False) | {"GGML_VK_VISIBLE_DEVICES": "1"}
    manifest = json.loads(lavapipe.manifest.read_text())
    library = Path(manifest["ICD"]["library_path"])
    if not library.is_absolute():
        pytest.skip("lavapipe's manifest does not say where its library is")
    manifest["ICD"]["library_path"] = shutil.copy(library, tmp_path)
    (tmp_path / "copy.json").write_text(json.dumps(manifest))
    environment["VK_ICD_FILENAMES"] += f":{tmp_path / 'copy.json'}"
    result = guest("list device=Vulkan0 model free-model", environment=environment)
    assert [name for name, *_ in listed(result)] == ["Vulkan0", "CPU"]
    assert place(result) == "3 of 3 layers on Vulkan1"
