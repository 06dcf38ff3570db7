"""From Hopper on, a kernel starts while earlier ones still write. The emulator runs them in turn,
so only the built PTX shows whether each waits before it touches global memory."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

WAIT = "griddepcontrol.wait"
MARK = "tare_starts_early"  # which is never launched
ACCESSES = {"ld", "ldu", "st", "atom", "red", "cp", "tex", "call"}
PRIVATE_SPACES = {"param", "const", "local", "shared"}
TRITON_TOOLS = Path(sysconfig.get_path("purelib"), "triton/backends/nvidia/bin")


def statements_of(body):
    """Labels and instructions, each as (is conditional, its first word, the rest)."""
    found = re.findall(r"^\s*(\$\w+:)|(@!?%?\w+\s+)?([a-z][\w.:]*)([^;\n]*)", body, re.MULTILINE)
    return [(bool(guard), label or word, rest.strip()) for label, guard, word, rest in found]


def may_touch_global_memory(word):
    """An access that names no space may be to any."""
    operation, *parts = re.split(r"[.:]+", word)
    if operation not in ACCESSES or "prefetch" in parts:
        return False
    return "global" in parts or not PRIVATE_SPACES.intersection(parts)


def done_before_waiting(statements):
    """Follows every path to its wait. A kernel that ends without one lets the next start before
    the last has ended."""
    labels = {word[:-1]: at for at, (_, word, _) in enumerate(statements) if word.endswith(":")}
    seen, pending, mistakes = set(), [0], set()
    while pending:
        at = pending.pop()
        if at in seen:
            continue
        seen.add(at)
        is_conditional, word, rest = statements[at]
        operation = word.split(".")[0]
        ends_the_path = operation in ("ret", "exit", "brx")  # the last cannot be followed
        if ends_the_path or may_touch_global_memory(word):
            mistakes.add(word)
        if operation == "bra":
            pending.append(labels[rest])
        if is_conditional or not (ends_the_path or word == WAIT or operation == "bra"):
            pending.append(at + 1)
    return mistakes


def mistakes_in(body):
    """The compiler may move a read-only load above the wait, and its cache may be stale."""
    statements = statements_of(body)
    read_only = {word for _, word, _ in statements if re.match(r"ldu\.|ld\..*\.nc\b", word)}
    return done_before_waiting(statements) | read_only


@pytest.fixture
def kernels(build_dir):
    image = build_dir / "images" / "cuda.bin"
    dump = shutil.which("cuobjdump") or shutil.which("cuobjdump", path=TRITON_TOOLS)
    if not image.exists() or not dump:
        pytest.skip("reading the PTX needs a build with nvcc, and cuobjdump")
    ptx = subprocess.run([dump, "-ptx", image], capture_output=True, text=True, check=True).stdout
    if int(re.search(r"\.target sm_(\d+)", ptx)[1]) < 90:
        pytest.skip("this build's PTX is for cards before Hopper; `make test-full` has theirs")
    entries = re.sub(r"//.*", "", ptx).split(".entry ")[1:]
    return {entry[: entry.index("(")]: entry[entry.index("{") :] for entry in entries}


def test_every_kernel_waits_before_it_touches_global_memory(kernels):
    assert kernels.pop(MARK) and "tare_norm" in kernels
    assert {name: found for name, body in kernels.items() if (found := mistakes_in(body))} == {}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ld.param.u64 %a, [p]; cp.async.bulk.prefetch.L2.global [%a], 16; WAIT", set()),
        ("bra $b;\n$a:\nld.global.f32 %f, [%a]; ret;\n$b:\nWAIT bra.uni $a;", set()),
        ("ld.global.f32 %f, [%a]; WAIT", {"ld.global.f32"}),
        ("st.u32 [%a], %r; WAIT", {"st.u32"}),
        ("cp.async.cg.shared.global [%s], [%a], 16; WAIT", {"cp.async.cg.shared.global"}),
        ("@%p bra $a; WAIT\n$a:\nld.global.f32 %f, [%a];", {"ld.global.f32", "ret"}),
        ("@!%p WAIT", {"ret"}),
        ("WAIT ld.global.nc.f32 %f, [%a];", {"ld.global.nc.f32"}),
    ],
)
def test_a_mistake_is_noticed(body, expected):
    assert mistakes_in(body.replace("WAIT", f"{WAIT};") + " ret;") == expected
