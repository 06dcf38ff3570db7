import os
import subprocess

import pytest


@pytest.fixture
def guest(build_dir, models):
    """Runs tool_guest.c, in whose words "model" is a tiny one."""

    def run(words, *, shared=False, under=(), environment=os.environ, status=0):
        program = build_dir / "tests" / ("compat_guest_shared" if shared else "compat_guest")
        model = f"model={models / 'tiny-qwen2.gguf'}"
        command = [*under, program, *(model if word == "model" else word for word in words.split())]
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=600
        )
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture
def with_cuda(cuda_standin, tmp_path):
    """An environment in which the stand-in is the system's CUDA driver."""
    (tmp_path / "libcuda.so.1").symlink_to(cuda_standin("cuda"))
    return os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
