"""Picture files, including the kinds that Pillow reads but does not write."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2),
         (0, 1, 1, 2)]  # fmt: skip


def noise(mode="RGB", size=(37, 23), seed=0):
    count = size[0] * size[1] * Image.getmodebands(mode)
    return Image.frombytes(mode, size, np.random.default_rng(seed).bytes(count))


def saved(image, kind, **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def exif(orientation, order="<"):
    """A description comes first, so that the orientation has to be looked for."""
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 2)
    description = struct.pack(f"{order}HHI4s", 0x010E, 2, 4, b"cat")
    entry = struct.pack(f"{order}HHIHH", 0x0112, 3, 1, orientation, 0)
    return b"Exif\0\0" + header + description + entry + bytes(4)


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_header(width, height, depth=8, colour=RGB, interlaced=False):
    fields = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", fields)


def png(values, depth, colour, interlaced=False, before=b"", after=b""):
    """`values` is [row, column, channel]. Chunks go `before` and `after` the pixels."""
    rows = b""
    for x, y, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for row in values[y::down, x::across]:
            if row.size:
                bits = row.reshape(-1, 1) >> np.arange(depth - 1, -1, -1) & 1
                rows += b"\0" + np.packbits(bits).tobytes()
    header = png_header(values.shape[1], values.shape[0], depth, colour, interlaced)
    return header + before + chunk(b"IDAT", zlib.compress(rows)) + after + chunk(b"IEND")


def segment(jpeg, marker):
    """The slice that the first segment with this marker takes up."""
    start = jpeg.index(bytes([0xFF, marker]))
    return slice(start, start + 2 + int.from_bytes(jpeg[start + 2 : start + 4], "big"))


def replaced(data, place, new):
    data = bytearray(data)
    data[place] = new
    return bytes(data)


def animation(**options):
    """Its first frame is stored as a small patch on a clear canvas."""
    first = Image.new("RGBA", (40, 30))
    first.paste(noise(size=(11, 9)), (6, 4))
    return saved(first, "WEBP", save_all=True, append_images=[noise("RGBA", (40, 30))], **options)


def jpeg_of_scans(count):
    """Each coefficient gets two scans, which is legal. The only code ends a block."""

    def part(marker, *body):
        return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + bytes(body)

    def scan(coefficient, bits):
        return part(0xDA, 1, 1, 0, coefficient, coefficient, bits) + b"\x7f"

    jpeg = b"\xff\xd8" + part(0xDB, 0, *[1] * 64) + part(0xC2, 8, 0, 8, 0, 8, 1, 1, 0x11, 0)
    jpeg += part(0xC4, 0x00, 1, *bytes(16)) + part(0xC4, 0x10, 1, *bytes(16)) + scan(0, 0)
    later = [scan(k, bits) for k in range(1, 64) for bits in (0x01, 0x10)]
    return jpeg + b"".join(later[: count - 1]) + b"\xff\xd9"


def one_of_each():
    turned = {"exif": exif(6)}
    values = np.asarray(noise("RGBA")).astype(int)
    return {
        "baseline": saved(noise(), "JPEG", **turned),
        "progressive": saved(noise(), "JPEG", progressive=True, **turned),
        "cmyk": saved(noise("CMYK"), "JPEG"),
        "palette": saved(noise().quantize(16), "PNG", transparency=3, **turned),
        "interlaced": png(values, 8, RGBA, interlaced=True),
        "lossy": saved(noise("RGBA"), "WEBP", **turned),
        "lossless": saved(noise(), "WEBP", lossless=True),
        "animation": animation(**turned),
    }


def write_all(folder, files):
    """No name has an extension, so only the content can tell the format."""
    for name, data in files.items():
        (folder / str(name)).write_bytes(data)
    return [folder / str(name) for name in files]
