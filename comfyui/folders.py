"""Finds models in ComfyUI's folders, and in those that extra_model_paths.yaml adds."""

import re
from collections.abc import Iterable
from pathlib import Path

import folder_paths

KIND = "LLM"
LATER_PART = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.\w+$")
# The words in which a model's name and its projector's differ.
INCIDENTAL = re.compile(r"mmproj|model|gguf|ud|i1|(b?f|fp|mxfp)\d+|[it]?q\d\w*|\d{5}|of")


def register() -> None:
    """Other packs use both spellings."""
    for name in KIND, KIND.lower():
        folder_paths.add_model_folder_path(KIND, str(Path(folder_paths.models_dir, name)))


def _files(kind: str = KIND) -> dict[str, Path]:
    """ComfyUI's own list would have only the extensions that another pack chose for this kind."""
    found: dict[str, Path] = {}
    for root in folder_paths.get_folder_paths(kind):
        for name in folder_paths.recursive_search(root, excluded_dir_names=[".git", ".cache"])[0]:
            found.setdefault(Path(name).as_posix(), Path(root, name))
    return dict(sorted(found.items()))


def _is_projector(path: Path) -> bool:
    return path.suffix.lower() == ".gguf" and "mmproj" in path.name.lower()


def models() -> dict[str, Path]:
    """GGUF files and Hugging Face folders, by the names that the loader shows."""
    found = {}
    for name, path in _files().items():
        if path.name == "config.json" and "/" in name and any(path.parent.glob("*.safetensors")):
            found[name.rpartition("/")[0]] = path.parent
        elif path.suffix.lower() == ".gguf" and not (
            _is_projector(path) or LATER_PART.search(name)
        ):
            found[name] = path
    return found


def projectors() -> dict[str, Path]:
    return {name: path for name, path in _files().items() if _is_projector(path)}


def weights(kind: str) -> dict[str, Path]:
    """The files in one of ComfyUI's own folders that tare may be able to read."""
    return {
        name: path
        for name, path in _files(kind).items()
        if path.suffix.lower() in (".gguf", ".safetensors", ".sft")
        and not (_is_projector(path) or LATER_PART.search(name))
    }


def diffusers() -> dict[str, Path]:
    """Diffusion transformers, then folders that hold every part."""
    found = weights("diffusion_models")
    for name, path in _files("diffusers").items():
        if name.endswith("/model_index.json"):
            found[name.rpartition("/")[0]] = path.parent
    return found


def stamp(paths: Iterable[Path]) -> str:
    """Changes once one of the files, or one in a folder, has been replaced."""
    files = [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path])]
    return str(sorted((file.stat().st_size, file.stat().st_mtime_ns) for file in files))


def path_of(name: str, known: dict[str, Path], kind: str = KIND) -> Path:
    """A workflow may come from anyone, so it can name only what is listed."""
    if name not in known:
        raise FileNotFoundError(f"{name} is not in {folder_paths.get_folder_paths(kind)}")
    return known[name]


def _family(path: Path) -> str:
    words = re.split(r"[-. ]|_(?=mmproj|b?f\d|i?q\d)|(?<=mmproj)_", path.stem.lower())
    return "".join(word for word in words if not INCIDENTAL.fullmatch(word))


def projector_for(model: Path) -> Path | None:
    """One beside the model that bears its name, or no name if the folder has no other model."""
    if model.is_dir():
        return None
    beside = sorted(path for path in model.parent.iterdir() if path.suffix.lower() == ".gguf")
    is_alone = {_family(path) for path in beside if not _is_projector(path)} == {_family(model)}
    for family in [_family(model), ""] if is_alone else [_family(model)]:
        for path in beside:
            if _is_projector(path) and _family(path) == family:
                return path
    return None
