"""The reader of Hugging Face folders, on files that `safetensors` wrote and on damaged ones."""

import json
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

CONFIG = {"model_type": "none", "note": "é 名", "nested": {"list": [1, 2.5, None]}}
MATRIX = np.arange(15, dtype=np.float32).reshape(3, 5)
INDEX = "model.safetensors.index.json"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def with_header(header, data=bytes(64)):
    return struct.pack("<Q", len(header)) + header + data


def by_hand(data=bytes(64), **changes):
    entry = {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]} | changes
    return with_header(json.dumps({"t": entry}).encode(), data)


def write_index(folder, weight_map):
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "módel 名 %s"
    path.mkdir()
    (path / "config.json").write_text(json.dumps(CONFIG))
    return path


@pytest.fixture
def whole(folder):
    save_file({"t": MATRIX}, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture
def sharded(folder):
    (folder / "sub").mkdir()
    save_file({"a": MATRIX, "c": MATRIX + 2}, folder / "1.safetensors")
    save_file({"b": MATRIX + 1}, folder / "sub" / "2.safetensors")
    write_index(folder, {"a": "1.safetensors", "b": "sub/2.safetensors", "c": "1.safetensors"})
    return folder


@pytest.mark.parametrize("mode", ["map", "copy"])
def test_tensors_of_every_type_and_rank_are_listed(reader, folder, mode):
    types = {"BOOL": "?", "C64": "c8", "F16": "f2", "F32": "f4", "F64": "f8"}
    types |= {
        f"{sign}{size * 8}": f"{sign.lower()}{size}" for sign in "IU" for size in (1, 2, 4, 8)
    }
    shapes = [(), (0, 3), (7,), (3, 5), (2, 3, 1, 4, 5)]
    tensors = {
        f'{kind} "{shape}"': np.random.default_rng(0).uniform(0, 99, shape).astype(code)
        for kind, code in types.items()
        for shape in shapes
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    data = (folder / "model.safetensors").read_bytes()
    described = reader.describe(folder, mode)
    assert described["metadata"] == CONFIG
    assert {tensor["name"] for tensor in described["tensors"]} == set(tensors)
    for tensor in described["tensors"]:
        expected = tensors[tensor["name"]]
        assert tensor["type"] == tensor["name"].split()[0]
        assert tensor["shape"] == list(expected.shape[::-1])
        assert data[tensor["offset"] :][: tensor["bytes"]] == expected.tobytes()


@pytest.mark.parametrize(("kind", "size"), [("F8_E4M3", 4), ("F8_E5M2", 4), ("F4", 2)])
def test_small_floats_are_listed(reader, folder, kind, size):
    (folder / "model.safetensors").write_bytes(by_hand(dtype=kind, data_offsets=[0, size]))
    assert reader.describe(folder)["tensors"][0]["type"] == kind


@pytest.mark.parametrize("padding", range(4))
def test_unaligned_data_is_read(reader, folder, padding):
    header = b'{"t":{"dtype":"F32","shape":[3,5],"data_offsets":[0,60]}}' + b" " * padding
    (folder / "model.safetensors").write_bytes(with_header(header, MATRIX.tobytes()))
    assert reader.values(folder, "t").tolist() == MATRIX.ravel().tolist()


def test_header_whose_length_spells_gzip_is_read(reader, folder):
    (folder / "model.safetensors").write_bytes(with_header(b"{}".ljust(0x088B1F)))
    assert reader.describe(folder)["tensors"] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_config_is_read_in_any_encoding(reader, whole, encoding):
    text = json.dumps(CONFIG, indent=2, ensure_ascii=False)
    (whole / "config.json").write_text(text, encoding, newline="\r\n")
    assert reader.describe(whole)["metadata"] == CONFIG


@pytest.mark.parametrize("ending", ["", "/", "/1.safetensors"])
def test_shards_are_read_through_the_index(reader, sharded, ending):
    assert [reader.values(f"{sharded}{ending}", name)[0] for name in "abc"] == [0, 1, 2]


def test_file_that_is_named_is_the_one_read(reader, whole, monkeypatch):
    save_file({"t": MATRIX + 7}, whole / "other.safetensors")
    monkeypatch.chdir(whole)
    assert reader.values("other.safetensors", "t")[0] == 7
    assert reader.values(".", "t")[0] == 0


def test_links_are_followed_as_the_cache_needs(reader, whole, tmp_path):
    link = whole / "model.safetensors"
    link.symlink_to(link.rename(tmp_path / "blob"))
    assert reader.values(link, "t")[1] == 1


def test_sharded_folder_survives_failed_allocations(reader, sharded):
    save_file({"b": MATRIX, 'needs "escapes"': MATRIX}, sharded / "sub" / "2.safetensors")
    reader.assert_survives_failed_allocations(sharded)


@pytest.mark.parametrize("start", ["../", "sub/../../", "/", "..\\", "C:", ".. /", "x\0"])
def test_shard_outside_the_folder_is_refused(reader, sharded, start):
    save_file({"a": MATRIX}, sharded.parent / "out.safetensors")
    write_index(sharded, {"a": f"{start}out.safetensors"})
    reader.refuses(sharded, "FORMAT", INDEX, "not a file inside the folder")


BAD_INDEXES = {
    "empty": ({}, "FORMAT", "no weight_map"),
    "number": ({"a": 1}, "FORMAT", "not a file inside"),
    "missing shard": ({"a": "gone.safetensors"}, "FILE", "gone.safetensors: cannot open"),
    "missing tensor": ({"z": "1.safetensors"}, "FORMAT", "1.safetensors lacks z"),
    "too many": ({str(n): str(n) for n in range(1025)}, "LIMIT", "more than 1024 shards"),
}


@pytest.mark.parametrize("case", BAD_INDEXES)
def test_bad_index_is_refused_with_its_cause(reader, sharded, case):
    weight_map, status, phrase = BAD_INDEXES[case]
    write_index(sharded, weight_map)
    reader.refuses(sharded, status, phrase)


def test_tensor_in_two_shards_is_refused(reader, sharded):
    save_file({"a": MATRIX, "b": MATRIX}, sharded / "sub" / "2.safetensors")
    reader.refuses(sharded, "FORMAT", "2.safetensors: tensor a appears twice")


BAD_WEIGHTS = {
    "empty": (b"", "FORMAT", "empty"),
    "lfs": (LFS_POINTER, "FORMAT", "git lfs pull"),
    "html": (b"<html><body>Sign in</body></html>", "FORMAT", "web page"),
    "gguf": (b"GGUF\3\0\0\0" + bytes(16), "FORMAT", "is GGUF"),
    "text": (b"Entry not found", "FORMAT", "Entry not found"),
    "cut header": (by_hand()[:20], "FORMAT", "cut short"),
    "cut data": (by_hand(bytes(15)), "FORMAT", "t ends at byte"),
    "length that wraps": (b"\xff" * 8 + b"{}", "FORMAT", "cut short"),
    "bad json": (with_header(b'{"t":}'), "FORMAT", "its header: invalid JSON"),
    "nesting": (with_header(b'{"t":' + b"[" * 100_000), "LIMIT", "nested"),
    "no type": (by_hand(dtype=None), "FORMAT", "t: expected a dtype"),
    "unknown type": (by_hand(dtype="F128"), "UNSUPPORTED", "F128"),
    "negative size": (by_hand(shape=[-2, -2]), "FORMAT", "t: expected"),
    "rank": (by_hand(shape=[1] * 5 + [4]), "LIMIT", "6 axes"),
    "shape that wraps": (by_hand(shape=[2**32] * 2, data_offsets=[0, 0]), "LIMIT", "its shape"),
    "wrong span": (by_hand(data_offsets=[0, 12]), "FORMAT", "needs 16 bytes"),
    "reversed span": (by_hand(data_offsets=[16, 0]), "FORMAT", "span -16"),
}


@pytest.mark.parametrize("case", BAD_WEIGHTS)
def test_bad_weights_are_refused_with_their_cause(reader, folder, case):
    data, status, phrase = BAD_WEIGHTS[case]
    (folder / "model.safetensors").write_bytes(data)
    reader.refuses(folder, status, "model.safetensors: ", phrase)


@pytest.mark.parametrize(
    ("data", "phrase"),
    [(b"", "text ends"), (b"[]", "not a JSON object"), (b"{\n,}", "line 2"), (LFS_POINTER, "LFS")],
)
def test_bad_config_is_refused_with_its_cause(reader, whole, data, phrase):
    (whole / "config.json").write_bytes(data)
    reader.refuses(whole, "FORMAT", "config.json", phrase)


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("model.gguf", "if it holds GGUF files"),
        ("pytorch_model.bin", "PyTorch weights"),
        ("model_index.json", "a diffusers folder"),
    ],
)
def test_folder_without_safetensors_says_what_to_do(reader, folder, name, phrase):
    (folder / name).touch()
    reader.refuses(folder, "FORMAT", folder.name, phrase)


def test_config_is_needed_unless_tensors_are_skipped(reader, whole):
    (whole / "config.json").unlink()
    reader.refuses(whole, "FORMAT", "no config.json")
    assert reader.describe(whole, "skip-tensors")["files"] == []
