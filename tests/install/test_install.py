"""Programs build against an installed tree, wherever it is put."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "chat.c"
LLAMA_GUEST = ROOT / "tests" / "compat" / "tool_guest.c"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def run(*command, **variables):
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=300)
    assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")
    return result.stdout.decode(errors="replace")


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    """Staged under DESTDIR and then moved, so that no file can rely on where it was installed."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", build_dir, "--prefix", "/opt/tare", DESTDIR=str(folder / "a stage"))
    return (folder / "a stage" / "opt" / "tare").rename(folder / "my tools (ü)")


def pkg_config(prefix, *options, package="tare"):
    path = str(prefix / "lib" / "pkgconfig")
    command = ["pkg-config", package, *options]
    output = subprocess.check_output(command, env=os.environ | {"PKG_CONFIG_PATH": path})
    # pkgconf escapes each byte of a character separately, so split before decoding.
    return [os.fsdecode(word.encode("latin-1")) for word in shlex.split(output.decode("latin-1"))]


def check_example(program, models, shared, **variables):
    assert ("libtare.so.0" in run("readelf", "--dynamic", program)) == shared
    assert run(program, models / "tiny-qwen3.gguf", "Hello", **variables)


def check_llama_guest(program, models, shared):
    assert ("libtare-llama.so.0" in run("readelf", "--dynamic", program)) == shared
    assert "answer " in run(program, f"model={models / 'tiny-qwen3.gguf'}", "context", "answer")


def test_the_command_runs_and_agrees_on_the_version(prefix):
    (version,) = pkg_config(prefix, "--modversion")
    assert version in run(prefix / "bin" / "tare", "--version")


@pytest.mark.parametrize("shared", [True, False])
def test_the_example_builds_with_pkg_config(prefix, models, tmp_path, shared):
    flags = pkg_config(prefix, "--cflags", "--libs", *([] if shared else ["--static"]))
    run("cc", *STRICT, EXAMPLE, "-o", tmp_path / "chat", *flags, *([] if shared else ["-static"]))
    check_example(tmp_path / "chat", models, shared, LD_LIBRARY_PATH=str(prefix / "lib"))


@pytest.mark.parametrize("shared", [True, False])
def test_a_llama_program_builds_with_pkg_config(prefix, models, tmp_path, shared):
    assert not (prefix / "include" / "llama.h").exists()
    options = [] if shared else ["--static"]
    flags = pkg_config(prefix, "--cflags", "--libs", *options, package="tare-llama")
    flags += [f"-Wl,-rpath,{prefix / 'lib'}"] if shared else ["-static"]
    run("cc", *STRICT, LLAMA_GUEST, "-o", tmp_path / "guest", *flags)
    check_llama_guest(tmp_path / "guest", models, shared)


@pytest.mark.parametrize("shared", [True, False])
def test_a_program_finds_the_worker(prefix, models, tmp_path, shared):
    flags = pkg_config(prefix, "--cflags", "--libs", *([] if shared else ["--static"]))
    guest, source = tmp_path / "guest", Path(__file__).with_name("isolated_guest.c")
    run("cc", *STRICT, source, "-o", guest, *flags, *([] if shared else ["-static"]))
    worker = prefix / "bin" / "tare-worker"

    def found(search_path):
        variables = os.environ | {"PATH": str(search_path), "LD_LIBRARY_PATH": str(prefix / "lib")}
        command = [guest, models / "tiny-qwen3.gguf"]
        result = subprocess.run(command, env=variables, capture_output=True, timeout=300)
        return os.fsdecode(result.stdout).strip()

    if shared:
        assert found("/nowhere") == str(worker)
    else:
        assert "neither beside tare nor on the search path" in found("/nowhere")
        assert found(worker.parent) == str(worker)
        beside = shutil.copy(worker, tmp_path)
        assert found(worker.parent) == beside


def test_the_example_builds_with_find_package(prefix, models, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(guest C)
        find_package(tare {pkg_config(prefix, "--modversion")[0]} REQUIRED)
        foreach(name tare tare_static)
            add_executable(with_${{name}} "{EXAMPLE}")
            target_link_libraries(with_${{name}} PRIVATE tare::${{name}})
        endforeach()
        foreach(name llama llama_static)
            add_executable(with_${{name}} "{LLAMA_GUEST}")
            target_link_libraries(with_${{name}} PRIVATE tare::${{name}})
        endforeach()
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    check_example(tmp_path / "build" / "with_tare", models, shared=True)
    check_example(tmp_path / "build" / "with_tare_static", models, shared=False)
    check_llama_guest(tmp_path / "build" / "with_llama", models, shared=True)
    check_llama_guest(tmp_path / "build" / "with_llama_static", models, shared=False)


@pytest.mark.full
def test_a_release_brings_what_its_static_library_needs(models, tmp_path):
    build, prefix = tmp_path / "build", tmp_path / "release"
    settings = [f"-DTARE_{part}=OFF" for part in ("BUILD_APPS", "VULKAN", "CUDA", "HIP")]
    settings += ["-DCMAKE_BUILD_TYPE=Debug", "-DTARE_INSTALL_DEPENDENCIES=ON"]
    run("cmake", "-S", ROOT, "-B", build, *settings)
    run("cmake", "--build", build, "--parallel", "2")
    run("cmake", "--install", build, "--prefix", prefix)
    for shared in prefix.glob("lib/*.so*"):
        shared.unlink()
    flags = pkg_config(prefix, "--cflags", "--libs", "--static")
    run("cc", *STRICT, EXAMPLE, "-o", tmp_path / "chat", *flags)
    check_example(tmp_path / "chat", models, shared=False)
    assert not re.search("pcre2|utf8proc", run("readelf", "--dynamic", tmp_path / "chat"))
    targets = (prefix / "lib" / "cmake" / "tare" / "tare-targets.cmake").read_text()
    assert "${_IMPORT_PREFIX}/lib/libpcre2-8.a" in targets and "-lpcre2" not in targets


@pytest.mark.parametrize("standard", ["c++11", "c++20"])
def test_the_header_and_its_initialisers_are_cpp(prefix, tmp_path, standard):
    header = (prefix / "include" / "tare.h").read_text()
    macros = re.findall(r"#define (TARE_\w+)_INIT\b", header)
    assert macros
    variables = "".join(f"{name.lower()} a_{name.lower()} = {name}_INIT;\n" for name in macros)
    source = tmp_path / "guest.cpp"
    source.write_text(f"#include <tare.h>\n{variables}int main() {{ return !tare_version(); }}\n")
    flags = pkg_config(prefix, "--cflags", "--libs")
    run("c++", f"-std={standard}", *STRICT, source, "-o", tmp_path / "guest", *flags)
    run(tmp_path / "guest", LD_LIBRARY_PATH=str(prefix / "lib"))
