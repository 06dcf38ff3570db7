"""Writes a file or folder so that its name never stands for half of one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, which then takes the place of `path`. Where both are folders, the
    new files replace their namesakes and any others stay."""
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as staging:
        draft = Path(staging, path.name)
        yield draft
        if draft.is_dir() and path.is_dir():
            for file in draft.iterdir():
                file.replace(path / file.name)
        else:
            draft.replace(path)
