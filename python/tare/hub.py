"""Models by their name on the Hugging Face hub. The files are chosen as `tare pull` does."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeGuard, cast

from ._convert import PathLike
from .errors import ArgumentError, FileError

DEFAULT_QUANTS = ("Q4_K_M", "Q8_0", "Q4_0", None)
PROJECTOR_QUANTS = ("F16", "BF16", "Q8_0", None)
COMPANIONS = re.compile(
    r"(added_tokens|chat_template|config|generation_config|special_tokens_map|tokenizer"
    r"|(tokenizer|preprocessor|processor|video_preprocessor)_config|model\.safetensors\.index)"
    r"\.json|chat_template\.jinja|tokenizer\.model"
)
NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?", re.ASCII)
SHARD = re.compile(r"-\d{5}-of-(\d{5})(?=\.\w+$)")
QUANT = re.compile(r"(?:^|(?<=[-._]))(?:Q|IQ|TQ|F|BF|FP|MXFP|NVFP)\d[^-.]*")
LISTING_TIMEOUT_S = 10
PIPELINE = "model_index.json"  # marks a diffusers repository, which has a folder for each part
PARTS = ("transformer", "text_encoder", "vae", "tokenizer")
FOLDER_MARKS = {"config.json", "tokenizer.json", PIPELINE}

Choice = Callable[[list[str], str | None], Sequence[list[str]]]


def _stem(path: str) -> str:
    return PurePosixPath(SHARD.sub("", path)).stem.upper()


def _quant_of(path: str) -> str:
    return str(["", *QUANT.findall(_stem(path))][-1])


def _has_quant(path: str, quant: str | None) -> bool:
    if quant is None:
        return True
    quant = quant.upper()
    return _quant_of(path) == quant or _stem(path).endswith((f"-{quant}", f".{quant}"))


def _shards(path: str, files: Collection[str]) -> list[str]:
    if not (split := SHARD.search(path)):
        return [path]
    parts = [SHARD.sub(f"-{n + 1:05}-of-{split[1]}", path) for n in range(int(split[1]))]
    for part in parts:
        if part not in files:
            raise FileError(f"{part} is missing")
    return parts or [path]


def _projector(model: str, projectors: list[str]) -> str:
    def rank(path: str) -> tuple[int, int, int]:
        shared = len(os.path.commonprefix([path, model]))
        distance = (path[shared:] + model[shared:]).count("/")
        return distance, [_has_quant(path, q) for q in PROJECTOR_QUANTS].index(True), len(path)

    return min(projectors, key=rank)


def _folder(files: Collection[str]) -> list[str]:
    """Some repositories hold the same weights twice, under transformers' names and their own."""
    weights = [path for path in files if "/" not in path and path.endswith(".safetensors")]
    if not weights:
        raise FileError("it has no GGUF or safetensors model")
    if "config.json" not in files:
        raise FileError("it has safetensors but no config.json")
    first = min(weights, key=lambda path: (path != "model.safetensors", path[:5] != "model"))
    if SHARD.search(first) or "model.safetensors.index.json" not in files:
        weights = _shards(first, files)
    else:
        weights = [path for path in weights if not path.startswith("consolidated")]
    return [*filter(COMPANIONS.fullmatch, files), *weights]


def _has_model(files: list[str]) -> bool:
    return "config.json" in files or any(path.lower().endswith(".gguf") for path in files)


def _pipeline(files: list[str], parts: Sequence[str]) -> list[str]:
    """Leaves out the variants of the weights, such as model.fp16.safetensors."""
    folders = "|".join([*parts, "scheduler"])
    wanted = re.compile(rf"({folders})/[^./]+\.(json|safetensors|safetensors\.index\.json)")
    chosen = [*filter(wanted.fullmatch, files)]
    for part in parts:
        ending = "tokenizer.json" if part == "tokenizer" else ".safetensors"
        own = [path for path in chosen if path.startswith(f"{part}/") and path.endswith(ending)]
        if not own:
            raise FileError(f"it has no {part}")
        _shards(own[0], files)
    return [PIPELINE, *chosen]


def _gguf(models: list[str], quant: str | None) -> str | None:
    for wanted in [quant] if quant else DEFAULT_QUANTS:
        if matches := [path for path in models if _has_quant(path, wanted)]:
            return min(matches, key=len)
    if quant:
        offer = ", ".join(dict.fromkeys(_quant_of(path) or path for path in models))
        raise FileError(f"there is no {quant}; it has {offer or 'no GGUF model'}")
    return None


def _choose(
    files: list[str], quant: str | None, filename: str | None
) -> tuple[list[str], list[str]]:
    """The files of the model, and those of its projector."""
    ggufs = [path for path in files if path.lower().endswith(".gguf")]
    projectors = [path for path in ggufs if "MMPROJ" in _stem(path)]
    models = [
        path
        for path in ggufs
        if path not in projectors and (_quant_of(path) or "IMATRIX" not in _stem(path))
    ]
    if filename and filename not in files:
        raise FileError(f"there is no {filename}")
    if not (model := filename or _gguf(models, quant)):
        return _folder(files), []
    has_projector = projectors and model in models
    projector = _shards(_projector(model, projectors), files) if has_projector else []
    return _shards(model, files), projector


def _cached_snapshot(repo: str) -> Path | None:
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE, "--".join(["models", *repo.split("/")]))
    try:
        return folder / "snapshots" / (folder / "refs" / "main").read_text().strip()
    except OSError:
        return None


def _list(repo: str) -> tuple[list[str], Path | None]:
    """The hub's files; or if it does not answer, the cache's and the folder that has them."""
    from huggingface_hub import model_info

    try:
        info = model_info(repo, revision="main", timeout=LISTING_TIMEOUT_S)
        return sorted(file.rfilename for file in info.siblings or ()), None
    except Exception as error:  # those of its HTTP client differ from version to version
        if not (snapshot := _cached_snapshot(repo)):
            raise FileError(
                f"it is not in the cache, and the hub cannot list it: {error}"
            ) from None
    held = [path for path in snapshot.rglob("*") if path.is_file()]
    return sorted(path.relative_to(snapshot).as_posix() for path in held), snapshot


def _fetch(repo: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    if re.search(r"[\\:]|(^|/)\.{0,2}(/|$)", name):
        raise FileError(f"the file name {name!r} is not a plain relative path")
    try:
        return Path(hf_hub_download(repo, name))
    except Exception as error:
        raise FileError(f"cannot download {name}: {error}") from None


def _bring(name: str, choose: Choice) -> list[Path | None]:
    """Gives the path of each list of files that `choose(files, quant)` makes."""
    if not (parts := NAME.fullmatch(name)):
        raise ArgumentError(f"{name!r} is not of the form owner/name or owner/name:quant")
    repo, quant = parts.groups()
    found: list[Path | None] = []
    try:
        files, snapshot = _list(repo)
        for names in choose(files, quant):
            paths = [snapshot / each if snapshot else _fetch(repo, each) for each in names]
            is_folder = len(names) > 1 and FOLDER_MARKS.intersection(names)
            found.append(paths[0].parent if is_folder else paths[0] if paths else None)
    except FileError as error:
        raise FileError(f"{repo}: {error}") from None
    return found


def download(
    name: str, filename: str | None = None, *, projector: bool = True
) -> tuple[Path, Path | None]:
    """Brings "owner/name[:quant]" into the Hugging Face cache, or up to date there. Returns the
    model's path, and that of its vision projector if it has one."""

    def choose(files: list[str], quant: str | None) -> tuple[list[str], list[str]]:
        if PIPELINE in files and not (quant or filename or _has_model(files)):
            return _pipeline(files, PARTS), []
        model, sight = _choose(files, quant, filename)
        return model, sight if projector else []

    model, sight = _bring(name, choose)
    return cast(Path, model), sight


def _is_name(source: PathLike) -> TypeGuard[str]:
    """A string names a repository only if it cannot be a path here, even a mistyped one."""
    return bool(
        isinstance(source, str)
        and NAME.fullmatch(source)
        and not source.lower().endswith((".gguf", ".safetensors", ".sft"))
        and not os.path.exists(source.partition("/")[0])
    )


def locate(source: PathLike, projector: bool) -> tuple[PathLike, Path | None]:
    return download(source, projector=projector) if _is_name(source) else (source, None)


def locate_parts(source: PathLike, parts: Sequence[str]) -> PathLike:
    """Of a diffusers repository, brings only those parts. Any other is the first of them."""

    def choose(files: list[str], quant: str | None) -> list[list[str]]:
        if PIPELINE in files and not quant:
            return [_pipeline(files, parts)]
        if parts[0] == "tokenizer" and "tokenizer.json" in files:
            return [[*filter(COMPANIONS.fullmatch, files)]]
        return [_choose(files, quant, None)[0]]

    return cast(Path, _bring(source, choose)[0]) if _is_name(source) else source
