"""The limits on files of pictures and video."""

import json
import os
import struct
import sys

from apps.media.reading import Reader, Refusal
from apps.media.samples import chunk, jpeg_of_scans, png_header, replaced, segment
from limits.edges import MIB, Refused, edge

ROW = "Picture and video files/"


def read(place, command, data, size=None):
    (path := place.folder / "picture").write_bytes(data)
    os.truncate(path, size or len(data))
    (answer,) = Reader(place.build)(command, path)
    if isinstance(answer, Refusal):
        raise Refused(answer.message)


def probe_png(place, width, height):
    read(place, "probe", png_header(width, height) + chunk(b"IDAT"))


edge(ROW + "Pixels", 1 << 28, step=1 << 14)(lambda place, n: probe_png(place, 1 << 14, n >> 14))
edge(ROW + "Pixels", 1 << 17)(lambda place, side: probe_png(place, side, 1))
edge(ROW + "Scans", 100)(lambda place, count: read(place, "picture", jpeg_of_scans(count)))


@edge(ROW + "Pixels", 65500)
def jpeg_side(place, side):
    at = segment(jpeg := jpeg_of_scans(1), 0xC2).start + 5
    read(place, "probe", replaced(jpeg, slice(at, at + 2), struct.pack(">H", side)))


@edge(ROW + "A picture's file", 1024 * MIB, "1024 MiB", full=True)
def picture_file(place, size):
    read(place, "picture", jpeg_of_scans(1), size)


def probe_video(place, frames=1, report_bytes=1024):
    """With a stand-in for ffprobe."""
    report = json.dumps({"streams": [{"width": 8, "height": 8}]}).ljust(report_bytes)
    lines = "\n".join(report[at : at + 100] for at in range(0, report_bytes, 100))
    script = f"print({lines!r} if 'json' in sys.argv else 'pts=0\\n' * {frames})"
    (program := place.folder / "ffprobe").write_text(f"#!{sys.executable}\nimport sys\n{script}\n")
    program.chmod(0o755)
    (video := place.folder / "video").write_text("a")
    place.run_without_model("--video", video, env=os.environ | {"PATH": str(place.folder)})


edge(ROW + "Frames", 1 << 24, full=True)(probe_video)
edge(ROW + "ffprobe's", MIB, "1 MiB")(lambda place, size: probe_video(place, report_bytes=size))
