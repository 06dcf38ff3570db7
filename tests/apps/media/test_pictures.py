"""Pictures decode to the bytes that Pillow gives."""

import io
import itertools
import struct

import numpy as np
import pytest
from apps.media.reading import Decoded
from apps.media.samples import (
    CHANNELS,
    GREY,
    GREY_ALPHA,
    PALETTE,
    RGB,
    RGBA,
    animation,
    chunk,
    exif,
    noise,
    png,
    replaced,
    saved,
    segment,
    write_all,
)
from PIL import Image, ImageOps, PngImagePlugin

FORMATS = {"JPEG": {}, "PNG": {}, "WEBP": {"lossless": True, "method": 0}}


def over_white(image):
    image = image.convert("RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return np.asarray(page)


def by_pillow(data):
    return over_white(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.fixture
def check(reader, tmp_path):
    def run(files, expected=None):
        paths = write_all(tmp_path, files)
        answers = zip(files, reader("picture", *paths), reader("probe", *paths), strict=True)
        for name, read, probed in answers:
            assert isinstance(read, Decoded), read
            pixels = expected[name] if expected else by_pillow(files[name])
            assert np.array_equal(read.pixels[0], pixels), name
            assert (probed.size, len(probed.pixels)) == (read.size, 0), name

    return run


def test_jpeg_modes_and_subsampling(check):
    cases = itertools.product(["RGB", "L", "CMYK"], [False, True], [0, 1, 2])
    files = {
        (mode, progressive, subsampling): saved(
            noise(mode, (67, 45)), "JPEG", progressive=progressive, subsampling=subsampling
        )
        for mode, progressive, subsampling in cases
    }
    files["stored as RGB"] = saved(noise(), "JPEG", keep_rgb=True)
    files["restarts"] = saved(noise(), "JPEG", restart_marker_blocks=1)
    files["two pictures"] = saved(noise(), "MPO", save_all=True, append_images=[noise(seed=1)])
    check(files)


def test_four_channel_jpegs(check):
    cmyk = saved(noise("CMYK", (256, 256)), "JPEG", quality=100)
    adobe = segment(cmyk, 0xEE)
    ycck = replaced(cmyk, adobe.stop - 1, 2)
    assert not np.array_equal(by_pillow(cmyk), by_pillow(ycck))
    check({"cmyk": cmyk, "ycck": ycck, "unmarked": replaced(cmyk, adobe, b"")})


def test_harmless_quirks_pass(check):
    jpeg = saved(noise(), "JPEG")
    tables, scan = segment(jpeg, 0xDB), segment(jpeg, 0xDA)
    values = np.asarray(noise()).astype(int)
    files = {
        "padding": jpeg[: tables.start] + bytes(5) + jpeg[tables.start :],
        "padding at the end": jpeg[:-2] + bytes(40) + jpeg[-2:],
        "zeroed scan range": replaced(jpeg, scan.stop - 2, 0),
        "JFIF 2": replaced(jpeg, 11, 2),
        "many segments": jpeg[:2] + b"\xff\xe1\0\2" * 20_000 + jpeg[2:],
        "wrong profile": png(values, 8, RGB, before=chunk(b"sRGB", b"\x09")),
        "gamma": png(values, 8, RGB, before=chunk(b"gAMA", struct.pack(">I", 100_000))),
    }
    check(files | {kind: saved(noise(), kind) + b"a motion photo's video" for kind in FORMATS})


PNG_DEPTHS = {
    GREY: [1, 2, 4, 8, 16],
    RGB: [8, 16],
    PALETTE: [1, 2, 4, 8],
    GREY_ALPHA: [8, 16],
    RGBA: [8, 16],
}


@pytest.mark.parametrize("colour", PNG_DEPTHS)
def test_png_depths_and_interlacing(check, colour):
    random = np.random.default_rng(colour)
    files, expected = {}, {}
    sizes = [(1, 1), (2, 3), (5, 1), (19, 13)]
    for case in itertools.product(PNG_DEPTHS[colour], [False, True], sizes):
        depth, interlaced, size = case
        values = random.integers(0, 1 << depth, (*size, CHANNELS[colour]))
        before = b""
        if colour == PALETTE:
            before = chunk(b"PLTE", random.bytes(3 << depth))
            before += chunk(b"tRNS", random.bytes(1 << depth - 1))
        files[case] = png(values, depth, colour, interlaced, before)
        # Pillow scales all other 16-bit pixels, but clips grey ones.
        is_clipped = (colour, depth) == (GREY, 16)
        expected[case] = by_pillow(png(values >> 8, 8, colour) if is_clipped else files[case])
    check(files, expected)


def test_a_transparent_colour_is_matched_at_full_depth(check):
    files, expected = {}, {}
    for colour, depth in itertools.product([GREY, RGB], [8, 16]):
        channels = CHANNELS[colour]
        values = np.array([[[6] * channels, [7] * channels]])
        key = chunk(b"tRNS", struct.pack(">H", 7) * channels)
        files[colour, depth] = png(values, depth, colour, before=key)
        expected[colour, depth] = np.array([[[6 >> depth - 8] * 3, [255] * 3]])
    check(files, expected)


def test_every_value_at_every_opacity(check):
    value, alpha = np.meshgrid(np.arange(256, dtype=np.uint8), np.arange(256, dtype=np.uint8))
    image = Image.fromarray(np.dstack([value, 255 - value, value, alpha]))
    check({"png": saved(image, "PNG"), "webp": saved(image, "WEBP", lossless=True)})


def test_webp_kinds(check):
    large = (400, 300)  # fed to the decoder in several slices
    files = {
        (mode, lossless): saved(noise(mode, large), "WEBP", lossless=lossless, quality=95, method=0)
        for mode, lossless in itertools.product(["RGB", "RGBA"], [False, True])
    }
    assert all(len(data) > 1 << 16 for data in files.values())
    files["animation"] = animation(lossless=True)
    files["turned lossy animation"] = animation(exif=exif(7))
    check(files)


@pytest.mark.parametrize("kind", FORMATS)
def test_orientations(check, kind):
    files = {
        (code, order): saved(noise(), kind, exif=exif(code, order), **FORMATS[kind])
        for code, order in itertools.product(range(1, 9), "<>")
    }
    assert len({by_pillow(data).tobytes() for data in files.values()}) == 8
    check(files)


def test_orientation_in_other_places(check):
    xmp = b'<rdf:Description tiff:Orientation="6"/>'
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "<tiff:Orientation>8</tiff:Orientation>")
    values = np.asarray(noise()).astype(int)
    files = {
        "after the pixels": png(values, 8, RGB, True, after=chunk(b"eXIf", exif(7)[6:])),
        "jpeg xmp": saved(noise(), "JPEG", xmp=xmp),
        "webp xmp": saved(noise(), "WEBP", xmp=xmp),
        "png xmp": saved(noise(), "PNG", pnginfo=text),
    }
    assert all(by_pillow(data).shape == (37, 23, 3) for data in files.values())
    check(files | {"exif wins": saved(noise(), "JPEG", xmp=xmp, exif=exif(1))})


@pytest.mark.parametrize("kind", FORMATS)
def test_damaged_exif_is_ignored(check, kind):
    whole = exif(6)
    damaged = [whole[:size] for size in range(7, len(whole) - 4)]
    damaged += [exif(0), exif(9), exif(65535), replaced(whole, 6, ord("X"))]
    damaged += [replaced(whole, slice(10, 14), b"\xff" * 4)]
    files = {i: saved(noise(), kind, exif=data, **FORMATS[kind]) for i, data in enumerate(damaged)}
    check(files, dict.fromkeys(files, by_pillow(saved(noise(), kind, **FORMATS[kind]))))


def test_the_same_pixels_give_the_same_bytes(check):
    jpeg = saved(noise("L"), "JPEG")
    grey = Image.open(io.BytesIO(jpeg))
    files = {mode: saved(grey.convert(mode), "PNG") for mode in ["L", "LA", "P", "RGB", "RGBA"]}
    files["jpeg"] = jpeg
    files["16 bits"] = saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), "PNG")
    files["webp"] = saved(grey, "WEBP", lossless=True)
    files["turned"] = saved(grey.rotate(90, expand=True), "PNG", exif=exif(6))
    check(files, dict.fromkeys(files, by_pillow(jpeg)))


def test_one_pixel_and_the_longest_strips(check):
    longest = {"JPEG": 65500, "PNG": 1 << 17, "WEBP": 16383}
    check(
        {
            (kind, size): saved(noise(size=size), kind, **FORMATS[kind])
            for kind, side in longest.items()
            for size in [(1, 1), (side, 1), (1, side)]
        }
    )


@pytest.mark.full
@pytest.mark.parametrize("kind", FORMATS)
def test_fifty_megapixels(check, kind):
    image = noise().resize((8660, 5774), Image.Resampling.NEAREST)
    check({kind: saved(image, kind, exif=exif(6), progressive=True, **FORMATS[kind])})


def test_names_do_not_matter(check):
    check({"really a png.jpg": saved(noise(), "PNG"), "-ü 猫: 100%.gif": saved(noise(), "WEBP")})


def test_which_names_end_like_a_picture(reader):
    pictures = ["a.jpg", "b.c.JPEG", "d.Png", "e.webp", "f.gif", "g.HEIC", "h.avif", "i.tif"]
    others = ["jpg", "a.jpg.txt", "a.jp", "a.jpgs", "a.", "a.png/b", "a.mp4"]
    assert reader.run("names", *others, *pictures).stdout.decode().split() == pictures


def test_a_pipe(reader):
    data = saved(noise(size=(700, 600)), "PNG", compress_level=0)
    (read,) = reader("picture", "/dev/stdin", input=data)
    assert np.array_equal(read.pixels[0], by_pillow(data))


@pytest.mark.parametrize("kind", FORMATS)
def test_decoding_leaves_no_memory_with_the_process(reader, tmp_path, kind):
    if b"__asan_init" in reader.program.read_bytes():
        pytest.skip("AddressSanitizer keeps freed memory")
    image = noise().resize((800, 600), Image.Resampling.NEAREST)
    (path,) = write_all(tmp_path, {kind: saved(image, kind, progressive=True, **FORMATS[kind])})
    assert int(reader.run("memory", path).stdout) < 256 * 1024
