"""The wheel, the source archive and a git URL each install, and work outside the checkout.

TARE_TEST_PYTHONS lists further interpreters for the wheel, as PATH lists folders. The wheel's
build folder is kept, so only its first build is long.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

ROOT = Path(__file__).resolve().parents[3]
PYTHONS = [sys.executable, *filter(None, os.environ.get("TARE_TEST_PYTHONS", "").split(os.pathsep))]
VERSION = re.search(r'TARE_VERSION "(.+)"', (ROOT / "include" / "tare.h").read_text())[1]
GLIBC = re.compile(r"(ld-linux[\w-]*|lib(c|m|dl|pthread))\.so\.\d+")
TEXT_LIBRARY = re.compile("pcre2|utf8proc")


def run(*command, cwd=None, **variables):
    """As a user would, with nothing that leads back to the checkout."""
    ours = ("TARE_", "PYTHON", "LD_LIBRARY_PATH")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    result = subprocess.run(
        command, cwd=cwd, env=env | variables, capture_output=True, text=True, errors="replace"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def make_environment(python, folder):
    run(python, "-m", "venv", folder / "my env (ü)")
    return folder / "my env (ü)" / "bin" / "python"


def check_install(python, models, tare):
    """Returns the probe's report, and what `python -m tare` wrote to standard error."""
    home, model = python.parents[1], models / "tiny-llama.gguf"
    bare = {"cwd": home, "PATH": "/no/programs"}
    probe = shutil.copy(Path(__file__).with_name("installed_probe.py"), home)
    report = json.loads(run(python, probe, model, **bare).stdout)
    package = Path(report["package"]).parent
    assert package.is_relative_to(home)
    assert (package / "py.typed").exists()
    assert report["versions"] == [VERSION, VERSION]
    assert str(package / "lib" / "libtare.so") in report["inside"]["files"]
    assert not report["inside"]["workers"]
    assert list(report["isolated"]["workers"]) == [str(package / "bin" / "tare-worker")]
    assert report["isolated"]["text"] == report["inside"]["text"] != ""

    arguments = ["-m", model, "-p", "Ça va?", "-n", "8", "--temp", "0"]
    answer = run(python, "-m", "tare", *arguments, **bare)
    expected = tare("run", "-st", *arguments).stdout.decode(errors="replace")
    assert answer.stdout.strip() == expected.strip() != ""
    return report, answer.stderr


@pytest.fixture(scope="module")
def wheel(build_dir, tmp_path_factory):
    kernels = ["images/cuda.inc", "images/hip.inc", "spirv/matmul_cooperative.inc"]
    if not (ROOT / "build-wheel" / kernels[0]).exists() and not all(
        (build_dir / name).exists() for name in kernels
    ):
        pytest.skip("a wheel takes nvcc, clang 19 and a recent glslc")
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "scripts" / "make-wheel", folder)
    (found,) = folder.glob("*.whl")
    return found


def test_the_wheel_holds_every_kernel_and_needs_only_the_glibc_in_its_name(wheel, tmp_path):
    floor = re.fullmatch(rf"libtare-{VERSION}-py3-none-manylinux_2_(\d+)_\w+\.whl", wheel.name)
    assert floor
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    library, worker = tmp_path / "tare/lib/libtare.so", tmp_path / "tare/bin/tare-worker"
    assert list(tmp_path.rglob("*.so*")) == [library]

    listing = run("readelf", "--dynamic", "--version-info", library, worker).stdout
    needed = re.findall(r"Shared library: \[(.+)\]", listing)
    assert [name for name in needed if not GLIBC.fullmatch(name)] == ["libtare.so"]
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", listing))) <= int(floor[1])
    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", library).stdout.split()
    assert exported and all(name.startswith("tare_") for name in exported)

    code = library.read_bytes()
    for image in ("cuda.bin", "hip.bin"):
        assert (ROOT / "build-wheel" / "images" / image).read_bytes() in code
    for mark in (b"sm_75 sm_80 sm_90 sm_100 sm_120", b"--gfx906", b"--gfx1201"):
        assert mark in code
    assert b"SPV_KHR_cooperative_matrix" in code

    licences = tmp_path / f"libtare-{VERSION}.dist-info" / "licenses"
    holders = {"LICENSE": "The tare authors", "NOTICE": "gguf"}
    holders |= {"pcre2-8.txt": "University of Cambridge", "utf8proc.txt": "Unicode, Inc."}
    for name, holder in holders.items():
        assert holder in (licences / name).read_text()


@pytest.mark.parametrize("interpreter", PYTHONS)
def test_the_wheel_works_without_the_systems_libraries(interpreter, wheel, models, tare, tmp_path):
    python = make_environment(interpreter, tmp_path)
    run(python, "-m", "pip", "install", "--no-compile", "--only-binary", ":all:", wheel)
    report, warnings = check_install(python, models, tare)
    assert report["left_out"] == [] and "Warning" not in warnings
    (worker_files,) = report["isolated"]["workers"].values()
    assert not list(filter(TEXT_LIBRARY.search, report["isolated"]["files"] + worker_files))


def git_url(_python, _folder):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is no git checkout")
    return f"git+{ROOT.as_uri()}"


def source_archive(python, folder):
    run(python, "-m", "pip", "install", "--no-compile", "build")
    run(python, "-m", "build", "--sdist", "--outdir", folder, ROOT)
    return folder / f"libtare-{VERSION}.tar.gz"


@pytest.mark.parametrize("source", [git_url, source_archive])
def test_a_source_install_works_and_names_what_it_left_out(source, models, tare, tmp_path):
    python = make_environment(sys.executable, tmp_path)
    run(
        *(python, "-m", "pip", "install", "--no-compile", source(python, tmp_path)),
        CMAKE_ARGS="-DTARE_NVCC=OFF -DTARE_HIP_CLANG=OFF -DTARE_GLSLC=OFF",  # as if not found
        SKBUILD_CMAKE_BUILD_TYPE="Debug",  # optimising the vector kernels takes minutes
    )
    report, warnings = check_install(python, models, tare)
    assert [line.split()[0] for line in report["left_out"]] == ["Vulkan", "CUDA", "HIP"]
    assert all(line in warnings for line in report["left_out"])
    # These builds do use the system's, which shows that the wheel's test would see them.
    assert any(map(TEXT_LIBRARY.search, report["inside"]["files"]))
