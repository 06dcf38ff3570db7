"""After the last free, valgrind finds no error and 0 bytes in use."""

import re
import shutil

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind is not installed")

FULL = pytest.mark.full
VALGRIND = ["valgrind", "--fair-sched=try", "--error-exitcode=99"]
# The emulator's stacks lie close together, and a switch between them is not a large frame.
FOR_EMULATOR = ["--max-stackframe=200000"]
IN_ORDER = "init model context answer free-context free-model end"
BACKWARDS = "init threads=3 model context end free-model answer free-context"
IMPLICIT = "model free-model"


def bytes_in_use(result):
    return int(re.search(r"in use at exit: ([\d,]+) bytes", result.stderr)[1].replace(",", ""))


@pytest.mark.parametrize(
    ("words", "shared"),
    [
        (BACKWARDS, True),
        pytest.param(BACKWARDS, False, marks=FULL),
        *(
            pytest.param(words, shared, marks=FULL)
            for words in (IN_ORDER, IMPLICIT)
            for shared in (False, True)
        ),
    ],
)
def test_nothing_is_in_use_on_the_cpu(guest, words, shared):
    assert bytes_in_use(guest(words, shared=shared, under=VALGRIND)) == 0


@pytest.fixture
def on_cuda(guest, build_dir, with_cuda):
    # The stand-in and its kernels never unload. Preloaded, they take nothing from the heap for it.
    preloaded = f"{build_dir}/tests/libcuda_standin.so:{build_dir}/tests/libemulated_800.so"
    environment = with_cuda | {"LD_PRELOAD": preloaded}
    under = VALGRIND + FOR_EMULATOR
    return lambda words, shared: guest(
        f"load=libggml-cuda.so {words}", shared=shared, under=under, environment=environment
    )


def test_nothing_is_in_use_after_listing_cuda(on_cuda):
    result = on_cuda("init list end", shared=False)
    assert "CUDA0" in result.stdout
    assert bytes_in_use(result) == 0


@FULL  # a card is checked when it opens, which here takes 20 seconds
@pytest.mark.parametrize(
    ("words", "shared"),
    [(IN_ORDER, False), ("init model context unload=CUDA end free-model free-context", True)],
)
def test_nothing_is_in_use_after_a_model_on_cuda(on_cuda, words, shared):
    result = on_cuda(words, shared)
    assert "layers on CUDA0" in result.stderr
    assert bytes_in_use(result) == 0


@FULL
def test_a_model_that_is_not_freed_is_seen(guest):
    assert bytes_in_use(guest("init model end", under=VALGRIND)) > 0
