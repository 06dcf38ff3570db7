"""Finds files in a Hugging Face repository by pattern, for `from_pretrained`."""

import fnmatch
import os
from collections.abc import Sequence
from pathlib import Path

Folder = str | os.PathLike[str] | None


def fetch(
    repo_id: str, patterns: Sequence[str | None], local_dir: Folder, cache_dir: Folder
) -> str:
    """Downloads the one file that each pattern matches, and returns the path of the first."""
    import huggingface_hub as hub  # slow to import, and seldom needed
    from huggingface_hub import constants

    local = None if local_dir is None else Path(local_dir)
    cache = None if cache_dir is None else Path(cache_dir)
    if constants.HF_HUB_OFFLINE:
        folder = local or Path(hub.snapshot_download(repo_id, cache_dir=cache, allow_patterns=[]))
        files = [f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file()]
        files = [name for name in files if not name.startswith(".cache/")]  # the client's records
        return str(folder / _choose(repo_id, files, patterns)[0])
    chosen = _choose(repo_id, hub.list_repo_files(repo_id), patterns)
    paths = [hub.hf_hub_download(repo_id, f, local_dir=local, cache_dir=cache) for f in chosen]
    return paths[0]


def _choose(repo_id: str, files: Sequence[str], patterns: Sequence[str | None]) -> list[str]:
    chosen = []
    for pattern in patterns:
        matches = fnmatch.filter(files, pattern or "*.gguf")
        if not matches:
            raise ValueError(f"No file found in {repo_id} that matches {pattern}; it has {files}")
        if len(matches) > 1:
            raise ValueError(f"Multiple files found in {repo_id} matching {pattern}: {matches}")
        chosen += matches
    return chosen
