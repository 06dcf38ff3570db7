"""The GGUF reader, on files that the `gguf` package wrote and on damaged ones."""

import gzip
import os
import shutil
import struct
import zipfile

import gguf
import numpy as np
import pytest
from gguf import GGUFValueType as Value
from support.gguf_files import finish, rewrite

MATRIX = np.arange(15, dtype=np.float32).reshape(3, 5)


def string(text):
    return struct.pack("<Q", len(text)) + text


def key(name, kind, value):
    return string(name) + struct.pack("<I", kind) + value


def record(name=b"t", shape=(8,), kind=0, offset=0):
    return string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def by_hand(keys=(), records=(), version=3, data=bytes(64)):
    header = b"GGUF" + struct.pack("<IQQ", version, len(records), len(keys))
    header += b"".join([*keys, *records])
    return header + bytes(-len(header) % 32) + data


def nested(depth):
    return struct.pack("<IQ", Value.ARRAY, 1) * (depth - 1) + struct.pack("<IQ", Value.UINT8, 0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "módel 名 %s.gguf"


@pytest.mark.parametrize("mode", ["map", "copy"])
def test_description_agrees_with_gguf(reader, models, mode):
    path = models / "tiny-moe-mixed.gguf"
    tensors = gguf.GGUFReader(path).tensors
    described = reader.describe(path, mode)
    assert described["files"] == [{"path": str(path), "bytes": path.stat().st_size}]
    assert described["parameters"] == sum(tensor.n_elements for tensor in tensors)
    assert described["tensors"] == [
        {
            "name": tensor.name,
            "type": tensor.tensor_type.name,
            "shape": tensor.shape.tolist(),
            "file": 0,
            "offset": tensor.data_offset,
            "bytes": tensor.n_bytes,
        }
        for tensor in tensors
    ]


def test_every_kind_of_value_is_read_alone_and_in_arrays(reader, path):
    values = {
        "UINT8": 255,
        "INT8": -128,
        "UINT16": 65535,
        "INT16": -32768,
        "UINT32": 2**32 - 1,
        "INT32": -(2**31),
        "UINT64": 2**63,
        "INT64": 1 - 2**63,
        "FLOAT32": -0.375,
        "FLOAT64": 0.1,
        "BOOL": True,
        "STRING": 'é "名"\n\0\\',
    }
    writer = gguf.GGUFWriter(path, "none")
    expected = {"general.architecture": "none"}
    for name, value in values.items():
        writer.add_key_value(name, value, Value[name])
        writer.add_key_value(f"{name}s", [value] * 3, Value.ARRAY, Value[name])
        expected |= {name: value, f"{name}s": [value] * 3}
    writer.add_array("nested", [["a", "b"], [1]])
    writer.add_array("long", [str(number) for number in range(1000)])
    finish(writer)
    expected |= {"nested": [None, None], "long": {"length": 1000, "first": list("01234567")}}
    assert reader.describe(path)["metadata"] == expected


def test_bytes_that_are_not_utf8_still_give_json(reader, path):
    path.write_bytes(by_hand([key(b"k\xff", Value.STRING, string(b"\xc3"))]))
    assert reader.describe(path)["metadata"] == {"k\ufffd": "\ufffd"}


@pytest.mark.parametrize("alignment", [1, 8, 4096])
def test_data_is_found_at_any_alignment(reader, path, alignment):
    writer = gguf.GGUFWriter(path, "none")
    writer.add_custom_alignment(alignment)
    writer.add_tensor("odd", np.zeros(3, np.int8))
    writer.add_tensor("matrix", MATRIX)
    finish(writer)
    assert reader.values(path, "matrix").tolist() == MATRIX.ravel().tolist()


def test_version_2_is_read(reader, path):
    path.write_bytes(by_hand(records=[record(shape=(5, 3))], version=2, data=MATRIX.tobytes()))
    assert reader.values(path, "t").tolist() == MATRIX.ravel().tolist()


def test_file_without_tensors_needs_no_padding(reader, path):
    path.write_bytes(by_hand([key(b"k", Value.UINT8, b"\7")], data=b"").rstrip(b"\0"))
    assert reader.describe(path)["metadata"] == {"k": 7}


def test_truncated_file_names_the_tensor_but_still_gives_its_vocabulary(reader, models, path):
    path.write_bytes((models / "tiny-qwen2.gguf").read_bytes()[:100_000])
    reader.refuses(path, "FORMAT", path.name, "token_embd.weight ends at", "has 100000", "again")
    assert "tokenizer.ggml.tokens" in reader.describe(path, "skip-tensors")["metadata"]


def test_the_most_keys_and_many_tensors_open_promptly(reader, path):
    keys = [key(b"key.%d" % number, Value.UINT8, b"\0") for number in range(65536)]
    records = [record(b"blk.%d.weight" % number, (0,)) for number in range(100_000)]
    path.write_bytes(by_hand(keys, records))
    assert reader.values(path, "blk.99999.weight").size == 0


FLAG = key(b"k", Value.BOOL, b"\1")
BAD_FILES = {
    "empty": (b"", "FORMAT", "empty"),
    "blank": (bytes(4096), "FORMAT", "unfinished download"),
    "lfs": (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
        "FORMAT",
        "git lfs pull",
    ),
    "html": (b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>404</title>", "FORMAT", "web page"),
    "server text": (b"Entry not found", "FORMAT", 'not GGUF: it begins with "Entry not found"'),
    "config": (b'{"model_type": "qwen2"}', "FORMAT", "folder of a Hugging Face model"),
    "gzip": (gzip.compress(by_hand()), "FORMAT", "unpack"),
    "pickle": (b"\x80\2\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "FORMAT", "PyTorch"),
    "ggml": (struct.pack("<II", 0x67676A74, 3), "FORMAT", "old GGML"),
    "safetensors": (string(b"{}"), "FORMAT", "is safetensors"),
    "version 1": (by_hand(version=1), "UNSUPPORTED", "version 1"),
    "version 4": (by_hand(version=4), "UNSUPPORTED", "version 4"),
    "key count": (b"GGUF" + struct.pack("<IQQ", 3, 0, 65537), "LIMIT", "65537 metadata keys"),
    "tensor count": (b"GGUF" + struct.pack("<IQQ", 3, 2**64 - 1, 0), "LIMIT", "1048576"),
    "repeated key": (by_hand([FLAG, FLAG]), "FORMAT", "key k appears twice"),
    "value type": (by_hand([key(b"k", 13, b"")]), "FORMAT", "k: its type is 13"),
    "string size": (by_hand([key(b"k", Value.STRING, b"\xff" * 8)]), "FORMAT", "k: the header"),
    "array size that wraps": (
        by_hand([key(b"k", Value.ARRAY, struct.pack("<IQ", Value.UINT64, 2**61))]),
        "FORMAT",
        "k: the header",
    ),
    "nesting": (by_hand([key(b"k", Value.ARRAY, nested(100_000))]), "LIMIT", "more than 8 deep"),
    "alignment 0": (by_hand([key(b"general.alignment", 0, b"\0")]), "FORMAT", "power of two"),
    "alignment 24": (by_hand([key(b"general.alignment", 0, b"\30")]), "FORMAT", "power of two"),
}
BAD_RECORDS = {
    "repeated tensor": ([record(), record(offset=32)], "FORMAT", "tensor t appears twice"),
    "rank": ([record(shape=(1,) * 6)], "LIMIT", "t: it has 6 axes"),
    "retired type": ([record(kind=4)], "UNSUPPORTED", "t: its type is number 4,"),
    "type of safetensors": ([record(kind=48)], "UNSUPPORTED", "number 48,"),
    "type of a fork": ([record(kind=139)], "UNSUPPORTED", "number 139,"),
    "part of a block": ([record(kind=8, shape=(16, 2))], "FORMAT", "Q8_0 comes in blocks of 32"),
    "shape that wraps": ([record(shape=(2**32, 2**32))], "LIMIT", "t: its shape"),
    "vast but empty": ([record(shape=(2**63, 0))], "LIMIT", "t: its shape"),
    "offset that wraps": ([record(offset=2**64 - 32)], "FORMAT", "t ends at byte"),
    "unaligned offset": ([record(offset=4)], "FORMAT", "not a multiple of 32"),
    "overlap": ([record(b"a", (16,)), record(b"b", (16,))], "FORMAT", "overlap"),
}
BAD_FILES |= {name: (by_hand(records=case[0]), *case[1:]) for name, case in BAD_RECORDS.items()}


@pytest.mark.parametrize("case", BAD_FILES)
def test_bad_file_is_refused_with_its_cause(reader, path, case):
    data, status, phrase = BAD_FILES[case]
    path.write_bytes(data)
    reader.refuses(path, status, path.name, phrase)


def test_zip_is_taken_for_a_checkpoint(reader, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    reader.refuses(path, "FORMAT", "PyTorch", "convert")


def test_big_endian_file_is_named(reader, path):
    finish(gguf.GGUFWriter(path, "none", endianess=gguf.GGUFEndian.BIG))
    reader.refuses(path, "UNSUPPORTED", "big-endian")


def test_header_past_the_limit_is_refused(reader, path):
    path.write_bytes(by_hand([key(b"k", Value.STRING, struct.pack("<Q", 2**28))]))
    os.truncate(path, 2**29)
    reader.refuses(path, "LIMIT", "limit of 268435456 bytes")


def test_missing_file_and_pipe_are_refused(reader, path):
    reader.refuses(path, "FILE", path.name, "no such file")
    os.mkfifo(path)
    reader.refuses(path, "FILE", "pipe")


def write_parts(folder, tensors=5, **options):
    folder.mkdir(exist_ok=True)
    writer = gguf.GGUFWriter(folder / "m.gguf", "none", split_max_tensors=2, **options)
    for number in range(tensors):
        writer.add_tensor(f"t{number}", MATRIX + number)
    finish(writer)
    return sorted(folder.glob("m-*.gguf"))


@pytest.fixture
def parts(tmp_path):
    return write_parts(tmp_path)


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_split_model_is_read_from_its_first_part(reader, tmp_path, small_first_shard):
    parts = write_parts(tmp_path, small_first_shard=small_first_shard)
    assert [file["path"] for file in reader.describe(parts[0])["files"]] == list(map(str, parts))
    assert [reader.values(parts[0], f"t{number}")[0] for number in range(5)] == [0, 1, 2, 3, 4]


def test_split_model_survives_failed_allocations(reader, parts):
    reader.assert_survives_failed_allocations(parts[0])


def test_later_part_points_to_the_first(reader, parts):
    reader.refuses(parts[1], "FORMAT", "part 2", "-00001-of-00003.gguf")


def test_missing_part_is_named_unless_tensors_are_skipped(reader, parts):
    parts[2].unlink()
    reader.refuses(parts[0], "FILE", parts[2].name, "part 3 of 3 is missing")
    assert len(reader.describe(parts[0], "skip-tensors")["files"]) == 1


def test_truncated_part_is_named(reader, parts):
    os.truncate(parts[1], parts[1].stat().st_size - 40)
    reader.refuses(parts[0], "FORMAT", parts[1].name, "t3 ends at")


def test_renamed_first_part_says_what_name_it_needs(reader, parts, path):
    reader.refuses(parts[0].rename(path), "FILE", "end that in -00001-of-00003.gguf")


def test_part_in_the_wrong_place_is_refused(reader, parts):
    shutil.copy(parts[1], parts[2])
    reader.refuses(parts[0], "FORMAT", parts[2].name, "header disagrees")


def test_part_of_another_model_is_refused(reader, parts, tmp_path):
    shutil.copy(write_parts(tmp_path / "other", tensors=6)[2], parts[2])
    reader.refuses(parts[0], "FORMAT", "hold 6 tensors, not the 5")


def test_merged_parts_are_a_whole_file(reader, parts, path):
    rewrite(parts[0], path, {"split.count": (0, Value.UINT16)})  # as llama-gguf-split leaves it
    assert len(reader.describe(path)["files"]) == 1


def test_too_many_parts_are_refused(reader, parts, path):
    rewrite(parts[0], path, {"split.count": (1025, Value.UINT16)})
    reader.refuses(path, "LIMIT", "1025 parts")
