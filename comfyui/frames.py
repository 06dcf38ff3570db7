"""Takes a few small frames from ComfyUI's videos and image batches."""

from typing import Any

import av
import numpy as np
import tare
from comfy import model_management
from comfy_api.input_impl import VideoFromFile
from numpy.typing import NDArray
from PIL import Image

LEAST_FRAMES = 4


def choose(count: int, rate: float, fps: float, max_frames: int) -> list[int]:
    """Spreads `fps` frames a second from the first to the last, as `tare run --video` does."""
    if not count:
        raise ValueError("the video has no frames")
    wanted = min(max(int(count / rate * fps), LEAST_FRAMES), max_frames, count)
    return [round(index * (count - 1) / max(wanted - 1, 1)) for index in range(wanted)]


def _shrunk(pixels: NDArray[np.uint8], max_side: int) -> Image.Image:
    image = Image.fromarray(pixels)
    image.thumbnail((max_side, max_side), Image.Resampling.BICUBIC)
    return image


def of_batch(images: Any, rate: float, fps: float, max_frames: int, max_side: int) -> tare.Video:
    chosen = choose(len(images), rate, fps, max_frames)
    frames = [_shrunk(tare.pictures.pixels_of(images[index]), max_side) for index in chosen]
    return tare.Video(frames, seconds=[index / rate for index in chosen])


def _is_whole_file(video: Any) -> bool:
    """A trimmed or cropped video gives the whole file as its source."""
    if not isinstance(video, VideoFromFile):
        return False
    with av.open(video.get_stream_source()) as file:
        if not (file.duration and file.streams.video):
            return False
        stream = file.streams.video[0]
        seconds, sides = file.duration / av.time_base, sorted((stream.width, stream.height))
    return bool(video.get_duration() == seconds and sorted(video.get_dimensions()) == sides)


def _of_file(video: Any, fps: float, max_frames: int, max_side: int) -> tare.Video:
    with av.open(video.get_stream_source()) as file:
        stream = file.streams.video[0]
        rate = float(stream.average_rate or 1)
        count = sum(1 for packet in file.demux(stream) if packet.size and not packet.is_discard)
    chosen = set(choose(count, rate, fps, max_frames))
    frames, seconds = [], []
    with av.open(video.get_stream_source()) as file:
        for index, frame in enumerate(file.decode(video=0)):
            model_management.throw_exception_if_processing_interrupted()
            if index in chosen:
                upright = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                frames.append(_shrunk(upright, max_side))
                seconds.append(index / rate if frame.time is None else frame.time)
    return tare.Video(frames, seconds=[time - seconds[0] for time in seconds])


def of_video(video: Any, fps: float, max_frames: int, max_side: int) -> tare.Video:
    """Reads a file a frame at a time. ComfyUI would hold them all, at 25 MB for each of 1080p."""
    if _is_whole_file(video):
        return _of_file(video, fps, max_frames, max_side)
    parts = video.get_components()
    return of_batch(parts.images, float(parts.frame_rate), fps, max_frames, max_side)
