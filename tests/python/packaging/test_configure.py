"""What a wheel's build says of GPU kernels that it cannot compile. Nothing is compiled here."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
NO_COMPILERS = ["-DTARE_NVCC=OFF", "-DTARE_HIP_CLANG=OFF", "-DTARE_GLSLC=OFF"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared, since only the first run in it has to examine the compiler."""
    return tmp_path_factory.mktemp("configure")


def configure(folder, *options):
    command = ["cmake", "-S", ROOT, "-B", folder, "-DSKBUILD=2", "-DTARE_BUILD_APPS=OFF"]
    return subprocess.run([*command, *NO_COMPILERS, *options], capture_output=True, text=True)


def test_a_source_install_records_what_it_lacks_but_not_what_was_turned_off(folder):
    result = configure(folder, "-DTARE_PORTABLE_WHEEL=OFF", "-DTARE_HIP=OFF")
    assert result.returncode == 0, result.stderr
    lines = (folder / "wheel" / "left-out.txt").read_text().splitlines()
    assert [line.partition(" (needs ")[0] for line in lines] == ["Vulkan", "CUDA"]


def test_a_wheel_for_others_is_refused_for_either_reason(folder):
    result = configure(folder, "-DTARE_PORTABLE_WHEEL=ON", "-DTARE_HIP=OFF")
    assert result.returncode != 0
    refusal = result.stderr.partition("must hold every GPU kernel")[2]
    for cause in ("Vulkan (needs glslc", "CUDA (needs nvcc", "HIP (TARE_HIP is off)"):
        assert cause in refusal
