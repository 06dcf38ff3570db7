"""What cannot be decoded is an error that names the file and the cause."""

import random
import struct
import zlib

import numpy as np
import pytest
from apps.media.reading import Decoded, Refusal, Status, assert_refused
from apps.media.samples import (
    chunk,
    jpeg_of_scans,
    noise,
    one_of_each,
    png_header,
    replaced,
    saved,
    segment,
    write_all,
)

SAMPLES = one_of_each()


@pytest.fixture
def refuses(reader, tmp_path):
    def run(files, status, words, command="picture"):
        paths = write_all(tmp_path, files)
        for path, answer in zip(paths, reader(command, *paths), strict=True):
            assert_refused(answer, path, status, words)

    return run


@pytest.mark.parametrize("command", ["probe", "picture"])
def test_what_is_no_picture(reader, refuses, tmp_path, command):
    refuses({"empty": b""}, Status.FORMAT, "empty", command)
    refuses({"text": b"BMW, red\n" * 9, "byte": b"\xff"}, Status.FORMAT, "not a JPEG", command)
    missing, folder, endless = reader(command, tmp_path / "gone", tmp_path, "/dev/zero")
    assert_refused(missing, tmp_path / "gone", Status.FILE, "No such file")
    assert_refused(folder, tmp_path, Status.FILE, "folder")
    assert_refused(endless, "/dev/zero", Status.FORMAT, "not a JPEG")


OTHER_FORMATS = {"GIF": "GIF", "TIFF": "TIFF", "BMP": "BMP", "AVIF": "AVIF", "ICO": "ICO",
                 "JPEG2000": "JPEG 2000", "QOI": "QOI", "PPM": "Netpbm", "PDF": "PDF"}  # fmt: skip


def test_other_formats_are_named_with_a_remedy(reader, refuses, tmp_path):
    files = {name: saved(noise(), kind) for kind, name in OTHER_FORMATS.items()}
    files["HEIC"] = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"
    paths = write_all(tmp_path, files)
    for path, answer in zip(paths, reader("picture", *paths), strict=True):
        assert_refused(answer, path, Status.UNSUPPORTED, path.name)
        assert "convert it" in answer.message
    refuses({"clip": b"\0\0\0\x18ftypisom\0\0\0\0"}, Status.UNSUPPORTED, "--video")
    jpeg = SAMPLES["baseline"]
    refuses({"deep": replaced(jpeg, segment(jpeg, 0xC0).start + 4, 12)}, Status.UNSUPPORTED, "12")


@pytest.mark.parametrize("name", SAMPLES)
def test_truncated_files(refuses, name):
    data = SAMPLES[name]
    sizes = {*range(12, len(data), 23), *range(len(data) - 14, len(data))}
    refuses({size: data[:size] for size in sizes}, Status.FORMAT, "truncated")


def test_missing_pixels_are_not_made_up(refuses):
    jpeg, png, webp = SAMPLES["baseline"], SAMPLES["interlaced"], SAMPLES["lossless"]
    half = webp[20 : len(webp) // 4 * 2]
    files = {
        "closed early": jpeg[:-100] + b"\xff\xd9",
        "flipped bit": replaced(png, 200, png[200] ^ 1),
        "few rows": png_header(9, 9) + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND"),
        "half": struct.pack("<4sI8sI", b"RIFF", len(half) + 12, b"WEBPVP8L", len(half)) + half,
    }
    refuses(files, Status.FORMAT, "damaged")


@pytest.mark.parametrize("command", ["probe", "picture"])
def test_oversized_pictures_are_refused_by_their_headers(refuses, command):
    sizes = [((1 << 17) + 1, 1), (1, (1 << 17) + 1), (16385, 16384), (2**31 - 1, 2**31 - 1)]
    files = {size: png_header(*size) + chunk(b"IDAT") for size in sizes}
    for name, marker in [("baseline", 0xC0), ("progressive", 0xC2)]:
        at = segment(SAMPLES[name], marker).start + 5
        for side in (20000, 65535):
            sides = struct.pack(">HH", side, side)
            files[name, side] = replaced(SAMPLES[name], slice(at, at + 4), sides)
    files["webp"] = replaced(SAMPLES["animation"], slice(24, 30), b"\0\x80\0\0\x80\0")
    refuses(files, Status.LIMIT, "scale it down", command)


def test_the_largest_picture_is_allowed(reader, tmp_path):
    paths = write_all(tmp_path, {"png": png_header(1 << 17, 1 << 11) + chunk(b"IDAT")})
    assert reader("probe", *paths)[0].size == (1 << 17, 1 << 11)


def test_an_oversized_file(reader, tmp_path):
    (path,) = write_all(tmp_path, {"huge": SAMPLES["baseline"]})
    with path.open("r+b") as file:
        file.truncate((1 << 30) + 1)
    assert_refused(reader("picture", path)[0], path, Status.LIMIT, "1024 MiB")


def test_too_many_scans(refuses):
    refuses({"scans": jpeg_of_scans(127)}, Status.LIMIT, "100 scans")


def with_right_checksums(png):
    """So that damage reaches the code behind them."""
    out, at = png[:8], 8
    while (end := at + 12 + int.from_bytes(png[at : at + 4], "big")) <= len(png):
        out += chunk(png[at + 4 : at + 8], png[at + 8 : end - 4])
        at = end
    return out + png[at:]


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        at = chance.randrange(len(data) if chance.random() < 0.5 else 120)
        size = chance.choice([1, 1, 1, 2, 4])
        new = chance.choice([chance.randbytes(size), bytes(size), b"\xff" * size, b""])
        data[at : at + size] = new
    is_png = data.startswith(b"\x89PNG")
    return with_right_checksums(bytes(data)) if is_png and chance.random() < 0.7 else data


@pytest.mark.parametrize("count", [60, pytest.param(2000, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_files_decode_or_are_refused(reader, tmp_path, name, count):
    chance = random.Random(name)
    paths = write_all(tmp_path, {i: mutated(SAMPLES[name], chance) for i in range(count)})
    answers = reader("picture", *paths)
    assert {type(answer) for answer in answers} == {Decoded, Refusal}
    for path, read, probed in zip(paths, answers, reader("probe", *paths), strict=True):
        if isinstance(read, Decoded):
            assert np.shape(read.pixels) == (1, *probed.size[::-1], 3)
        else:
            assert read.message.startswith(f"{path}: ")
            assert read.status in (Status.FORMAT, Status.UNSUPPORTED, Status.LIMIT), read


@pytest.mark.parametrize("name", SAMPLES)
def test_failed_allocations_and_cancelling(reader, tmp_path, name):
    reader.run("sweep", "-", *write_all(tmp_path, {name: SAMPLES[name]}))
