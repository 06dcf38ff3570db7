"""A model in a process of its own, which can have a Vulkan driver's environment.

It has the methods of libtare's Model, and its sessions have those of Session.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from support.libtare import Library, Session
from support.vulkan import assert_silent

PATIENCE_SECONDS = 900


class _Proxy:
    """An object of the other process, by its number there."""

    def __init__(self, connection: Connection, number: int) -> None:
        self._connection, self._number = connection, number

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            self._connection.send((self._number, method, arguments))
            assert self._connection.poll(PATIENCE_SECONDS), f"{method} did not return"
            is_object, result = self._connection.recv()
            return _Proxy(self._connection, result) if is_object else result

        return call


@contextmanager
def load_apart(
    library_path: Path, environment: dict[str, str], path: Path, **options: Any
) -> Iterator[Any]:
    """Takes the options of Library.load. Fails if the validation layer complains."""
    ours, theirs = Pipe()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-m", "support.apart", str(theirs.fileno())],
                cwd=Path(__file__).parent.parent,
                env=environment,
                pass_fds=[theirs.fileno()],
                stdout=output,
                stderr=output,
            )
        try:
            with ours:
                ours.send((library_path, path, options))
                yield _Proxy(ours, 0)
            process.wait(PATIENCE_SECONDS)
        except (EOFError, ConnectionError):  # it has ended, and its output says why
            process.wait(PATIENCE_SECONDS)
        finally:
            process.kill()
            process.wait()
        output.seek(0)
        text = output.read()
    assert_silent(text)
    assert process.returncode == 0, f"exit status {process.returncode}\n{text}"


def _serve(connection: Connection) -> None:
    library_path, path, options = connection.recv()
    with Library(library_path).load(path, **options) as model:
        objects = [model]
        while True:
            try:
                number, method, arguments = connection.recv()
            except EOFError:
                return
            result = getattr(objects[number], method)(*arguments)
            if is_object := isinstance(result, Session):
                objects.append(result)
            connection.send((is_object, len(objects) - 1 if is_object else result))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
