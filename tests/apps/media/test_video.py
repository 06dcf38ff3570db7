"""Videos give the frames that transformers would choose, as ffmpeg decodes them."""

import os
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
from apps.media.reading import Decoded, Status, assert_refused
from apps.media.samples import noise, replaced

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")

WIDTH, HEIGHT = 96, 64  # whole tokens, so that frames come back as they were decoded
LOSSLESS = "-c:v libx264rgb -qp 0 -preset ultrafast"
H264 = "-c:v libx264 -pix_fmt yuv420p -preset veryfast"


def ffmpeg(*arguments, stdin=b""):
    """Strings are split into words, and paths are not."""
    words = [w for a in arguments for w in (a.split() if isinstance(a, str) else [a])]
    command = ["ffmpeg", "-v", "error", *words]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def distinct_frames(count, size=(WIDTH, HEIGHT)):
    wide = np.asarray(noise(size=(40, 8)).resize((size[0] + count, size[1])))
    return np.stack([wide[:, i : i + size[0]] for i in range(count)])


def encode(path, frames, options=LOSSLESS, rate="10"):
    size = f"{frames.shape[2]}x{frames.shape[1]}"
    source = f"-f rawvideo -pix_fmt rgb24 -s {size} -r {rate} -i -"
    ffmpeg(source, options, path, stdin=frames.tobytes())
    return path


def every_frame(path, size=(WIDTH, HEIGHT)):
    output = f"-vf settb=1,setpts=N -r 1 -s {size[0]}x{size[1]} -f rawvideo -pix_fmt rgb24 -"
    pixels = ffmpeg("-v quiet -i", path, output)
    return np.frombuffer(pixels, np.uint8).reshape(-1, size[1], size[0], 3)


def chosen(total, rate, fps=2, max_frames=768):
    from transformers import Qwen3VLVideoProcessor
    from transformers.video_utils import VideoMetadata

    metadata = VideoMetadata(total_num_frames=total, fps=rate)
    return Qwen3VLVideoProcessor(max_frames=max_frames).sample_frames(metadata, fps=fps)


def assert_sampled(answer, frames, rate, **sampling):
    assert isinstance(answer, Decoded), answer
    indices = chosen(len(frames), rate, **sampling)
    assert answer.seconds == list(indices / rate)
    assert np.array_equal(answer.pixels, frames[indices])


@pytest.fixture(scope="module")
def model(models):
    return models / "tiny-qwen3vl"


@pytest.fixture
def read(reader, model):
    def run(path, fps=0, max_frames=0, **options):
        return reader("video", model, fps, max_frames, path, **options)[0]

    return run


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Six seconds, with frames out of order and its index at the front."""
    path = tmp_path_factory.mktemp("video") / "clip.mp4"
    return encode(path, distinct_frames(60), f"{H264} -g 20 -movflags +faststart")


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("total", "rate", "sampling"),
    [
        (200, (30000, 1001), {}),
        (31, (10, 1), {"max_frames": 13, "fps": 7.5}),  # every other index falls on a half
        (1, (25, 1), {}),
        full(3, (25, 1), {}),
        full(10, (25, 1), {}),
        full(10, (25, 1), {"max_frames": 1}),
        full(10, (1, 3), {}),
        full(40, (10, 1), {"fps": 1e300}),
        full(4000, (10, 1), {}),
    ],
)
def test_frames_and_times_are_those_of_transformers(read, tmp_path, total, rate, sampling):
    frames = distinct_frames(total)
    path = encode(tmp_path / "a.mp4", frames, rate=f"{rate[0]}/{rate[1]}")
    assert_sampled(read(path, **sampling), frames, rate[0] / rate[1], **sampling)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.webm", "-c:v libvpx -deadline realtime"),
        ("a.gif", ""),
        full("a.mkv", H264),
        full("a.mov", "-c:v mjpeg"),
        full("a.avi", "-c:v mpeg4 -bf 2"),
        full("a.ts", H264),
        full("a.mpg", "-c:v mpeg2video -bf 2"),
        full("a.h264", H264),
        full("fragments.mp4", f"{H264} -g 9 -movflags frag_keyframe+empty_moov"),
        full("deep.mp4", "-c:v libx264 -pix_fmt yuv420p10le"),
        full("with sound.mp4", f"-f lavfi -i sine=d=9 -map 1 -map 0 {H264}"),
    ],
)
def test_containers(read, tmp_path, name, options):
    path = encode(tmp_path / name, distinct_frames(70), options, rate="25")
    frames = every_frame(path)
    assert len(frames) == 70
    assert_sampled(read(path), frames, 25)


def test_frames_that_an_edit_cut_do_not_count(read, clip, tmp_path):
    ffmpeg("-ss 0.7 -i", clip, "-c copy", tmp_path / "cut.mp4")
    assert_sampled(read(tmp_path / "cut.mp4"), every_frame(clip)[7:], 10)


@pytest.mark.full
def test_a_recording_that_starts_before_a_key_frame(read, clip, tmp_path):
    ffmpeg("-i", clip, "-ss 0.7 -c copy -copyinkf", tmp_path / "late.ts")
    assert_sampled(read(tmp_path / "late.ts"), every_frame(clip)[20:], 10)


def test_packets_that_show_no_frame(reader, read, tmp_path):
    """Cut at an open group, the first two frames refer to one that is gone."""
    whole = encode(tmp_path / "a.m2v", distinct_frames(70), "-bf 2 -g 12", rate="25").read_bytes()
    path = tmp_path / "cut.m2v"
    path.write_bytes(whole[whole.index(b"\0\0\1\xb3", 4) :])
    frames = every_frame(path)
    assert reader("video", "-", 0, 0, path)[0].seconds[-1] > (len(frames) - 1) / 25
    assert_sampled(read(path), frames, 25)


def test_a_variable_rate_gives_real_times(read, tmp_path):
    frames = distinct_frames(21)
    timing = "-vf settb=1/1000,setpts=N*N*20 -vsync passthrough -enc_time_base 1/1000"
    answer = read(encode(tmp_path / "a.mkv", frames, f"{timing} {LOSSLESS}"))
    indices = chosen(21, 20 / 8)
    assert answer.seconds == pytest.approx(indices**2 * 0.02, abs=1e-9)
    assert np.array_equal(answer.pixels, frames[indices])


@pytest.mark.parametrize(
    "matrix",
    [(0, 1, -1, 0), *map(full, [(0, -1, 1, 0), (-1, 0, 0, -1), (-1, 0, 0, 1), (1, 0, 0, -1),
                                (0, 1, 1, 0), (0, -1, -1, 0)])],
)  # fmt: skip
def test_rotation(read, tmp_path, matrix):
    path = encode(tmp_path / "a.mp4", distinct_frames(5))
    a, b, c, d = (value << 16 for value in matrix)
    data = path.read_bytes()
    at = data.index(b"tkhd") + 44
    path.write_bytes(replaced(data, slice(at, at + 20), struct.pack(">5i", a, b, 0, c, d)))
    assert_sampled(read(path), every_frame(path, (WIDTH, HEIGHT) if a else (HEIGHT, WIDTH)), 10)


def test_pixels_are_made_square(read, tmp_path):
    path = encode(tmp_path / "a.mp4", distinct_frames(4), f"-vf setsar=2 {H264}")
    assert_sampled(read(path), every_frame(path, (2 * WIDTH, HEIGHT)), 10)


@pytest.mark.full
def test_a_size_that_changes_midway(read, tmp_path):
    small = encode(tmp_path / "a.h264", distinct_frames(33), H264)
    large = encode(tmp_path / "b.h264", distinct_frames(27, (160, 90)), H264)
    path = tmp_path / "both.h264"
    path.write_bytes(small.read_bytes() + large.read_bytes())
    assert_sampled(read(path), np.concatenate([every_frame(small), every_frame(large)]), 10)


def test_frames_are_resized_as_transformers_resizes_them(reader, read, model, tmp_path):
    from transformers import Qwen3VLVideoProcessor

    frames = distinct_frames(4, (150, 70))
    path = encode(tmp_path / "a.mp4", frames)
    assert reader("video", "-", 0, 0, path)[0].size == (150, 70)
    process = Qwen3VLVideoProcessor.from_pretrained(model, do_sample_frames=False)
    ours = process(videos=[read(path).pixels.copy()], do_resize=False)
    theirs = process(videos=[frames])
    assert np.array_equal(ours["pixel_values_videos"], theirs["pixel_values_videos"])


@pytest.mark.parametrize("name", ["-i pipe:0 100%d 'ü'; $x\n.gif", full("-"), full("concat:a|b")])
def test_a_path_is_only_a_file_name(read, clip, tmp_path, name):
    shutil.copy(clip, tmp_path / name)
    assert_sampled(read(name, cwd=tmp_path), every_frame(clip), 10)


def test_what_is_no_whole_video(reader, model, clip, tmp_path):
    data = clip.read_bytes()
    ffmpeg("-i", clip, "-c copy", tmp_path / "whole.mkv", "-c copy", tmp_path / "whole.mp4")
    noise().save(tmp_path / "cover.png")
    cover = "-map 0 -map 1 -c:v copy -disposition:v attached_pic"
    ffmpeg("-f lavfi -i sine=d=0.1 -i", tmp_path / "cover.png", cover, tmp_path / "song.m4a")
    os.mkfifo(tmp_path / "pipe")
    cases = {
        "gone": (None, Status.FILE, "no such file"),
        "": (None, Status.FILE, "folder"),
        "pipe": (None, Status.FILE, "pipe"),
        "song.m4a": (None, Status.FORMAT, "no video track"),
        "empty.mp4": (b"", Status.FORMAT, "empty"),
        "notes.txt": (b"Some words.\n" * 400, Status.FORMAT, "text"),
        "list.mp4": (b"ffconcat version 1.0\nfile whole.mp4\n", Status.UNSUPPORTED, "playlist"),
        "cut.mp4": (data[:-2000], Status.FORMAT, "truncated"),
        "cut.mkv": ((tmp_path / "whole.mkv").read_bytes()[:-2000], Status.FORMAT, "truncated"),
        "no index.mp4": ((tmp_path / "whole.mp4").read_bytes()[:-2000], Status.FORMAT, "moov"),
        "hole.mp4": (replaced(data, slice(-2000, -1000), bytes(1000)), Status.FORMAT, "damaged"),
    }
    for name, (content, _, _) in cases.items():
        if content is not None:
            (tmp_path / name).write_bytes(content)
    answers = reader("video", model, 0, 0, *(tmp_path / name for name in cases))
    for (name, (_, status, words)), answer in zip(cases.items(), answers, strict=True):
        assert_refused(answer, tmp_path / name, status, words)


@pytest.mark.parametrize("sampling", [(-1, 0), ("nan", 0), ("inf", 0), (0, -1), (0, 65537)])
def test_impossible_sampling(reader, clip, sampling):
    assert reader("video", "-", *sampling, clip)[0].status == Status.ARGUMENT


def with_ffmpeg(folder, script):
    """An environment in which the script stands in for ffmpeg."""
    (folder / "ffprobe").symlink_to(shutil.which("ffprobe"))
    (folder / "ffmpeg").write_text(f"#!{sys.executable}\nimport os, sys, time\n{script}\n")
    (folder / "ffmpeg").chmod(0o755)
    return os.environ | {"PATH": str(folder)}


def test_a_missing_ffmpeg(read, clip, tmp_path):
    answer = read(clip, env=os.environ | {"PATH": str(tmp_path)})
    assert_refused(answer, clip, Status.SYSTEM, "install ffmpeg")


def test_ffmpeg_gets_no_input_and_its_death_is_reported(read, clip, tmp_path):
    env = with_ffmpeg(tmp_path, "os.kill(os.getpid(), 15 if sys.stdin.read() else 9)")
    assert_refused(read(clip, env=env, input=b"a prompt"), clip, Status.SYSTEM, "status 137")


def test_cancelling_kills_an_ffmpeg_that_floods_its_log_and_hangs(read, clip, tmp_path):
    frame = f"sys.stdout.buffer.write(bytes({3 * WIDTH * HEIGHT})); sys.stdout.flush()"
    env = with_ffmpeg(tmp_path, f"sys.stderr.write('no\\n' * 99999); {frame}; time.sleep(400)")
    answer = read(clip, env=env | {"CANCEL_AFTER_FRAME": "1"})
    assert_refused(answer, clip, Status.CANCELLED, "cancelled")


@pytest.mark.full
def test_failed_allocations_and_cancelling(reader, model, tmp_path):
    reader.run("sweep", model, encode(tmp_path / "a.mp4", distinct_frames(2)))
