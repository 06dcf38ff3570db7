"""Drives the readers through tool_read.c."""

import json
import subprocess

import numpy as np
import pytest
from support.libtare import Status


class Reader:
    def __init__(self, program):
        self.program = program

    def _run(self, expected_exit, *arguments):
        command = [self.program, *arguments]
        done = subprocess.run(command, capture_output=True, timeout=60, check=False)
        assert done.returncode == expected_exit, (done.stdout[:500], done.stderr)
        return done.stdout

    def describe(self, path, mode="map"):
        return json.loads(self._run(0, mode, path))

    def values(self, path, tensor, mode="map"):
        return np.frombuffer(self._run(0, mode, path, tensor), np.float32)

    def assert_survives_failed_allocations(self, path):
        """The sweep runs twice, and each time ends with a run that succeeds."""
        assert self._run(0, "failing-allocations", path) == self._run(0, "map", path) * 2

    def refuses(self, path, status, *phrases, mode="map"):
        number, message = self._run(1, mode, path).decode().split(" ", 1)
        assert Status(int(number)).name == status, message
        message = message.replace(str(path.parent), "")  # pytest names it after the test
        for phrase in phrases:
            assert phrase in message


@pytest.fixture(scope="session")
def reader(build_dir):
    return Reader(build_dir / "tests" / "weights_read")
