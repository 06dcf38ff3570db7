"""Every form of a picture reaches the model as the same bytes."""

import base64
import io

import numpy as np
import PIL.Image
import pytest
import tare
from support.pictures import Picture, still, user, video
from tare.pictures import pixels_of

PIXELS = still(np.random.default_rng(0), 96, 64).pixels


def encoded(image, **options):
    file = io.BytesIO()
    image.save(file, "PNG", **options)
    return file.getvalue()


def expected_logits(library, models, *content):
    projector = models / "tiny-qwen3vl-mmproj.gguf"
    with library.load(models / "tiny-qwen3vl.gguf", projector=projector) as model:
        return model.session().answer([user(*content)])[0]


def test_each_form_gives_the_logits_of_the_c_call(seeing_model, library, models, tmp_path):
    image, path = PIL.Image.fromarray(PIXELS), tmp_path / "a pïcture.png"
    image.save(path)
    url = "data:image/png;base64," + base64.encodebytes(encoded(image)).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "image", "image": image}]
    session, expected = (
        seeing_model.session(),
        expected_logits(library, models, "é", Picture(PIXELS), "b"),
    )
    for form in [PIXELS, image, path, encoded(image), *parts]:
        assert np.array_equal(session.prefill([user("é", form, "b")]), expected)
    expected = expected_logits(library, models, Picture(PIXELS), "b")
    for images in [str(path), [image], PIXELS[None]]:
        assert np.array_equal(session.prefill("b", images=images), expected)


def test_video_frames_give_the_logits_of_the_c_call(seeing_model, library, models):
    clip = video(np.random.default_rng(1), 100, 70, 5, indices=(0, 1, 2, 3, 4), rate=0.25)
    expected = expected_logits(library, models, clip, "b")
    frames = [PIL.Image.fromarray(frame) for frame in clip.pixels]
    for form in tare.Video(clip.pixels / 255, fps=0.25), tare.Video(frames, seconds=clip.seconds):
        assert np.array_equal(seeing_model.session().prefill("b", images=form), expected)
    for rate in "fps", "sample_fps":
        part = {"type": "video", "video": frames, rate: 0.25}
        assert np.array_equal(seeing_model.session().prefill([user(part, "b")]), expected)


def test_a_part_that_asks_to_be_resized_is_refused_by_name(seeing_model):
    with pytest.raises(tare.ArgumentError, match="max_pixels"):
        seeing_model.chat([user({"type": "image", "image": PIXELS, "max_pixels": 4096})])


def test_arrays_and_tensors_of_any_layout():
    import torch

    floats, first = PIXELS / np.float32(255), PIXELS.transpose(2, 0, 1)
    tensor = torch.from_numpy(floats).requires_grad_()
    for form in [
        floats,
        first,
        np.asfortranarray(PIXELS),
        tensor,
        tensor[None].permute(0, 3, 1, 2),
    ]:
        assert np.array_equal(pixels_of(form), PIXELS) and pixels_of(form).flags.c_contiguous
    assert np.abs(pixels_of(tensor.bfloat16()) - PIXELS.astype(int)).max() <= 1
    assert np.array_equal(pixels_of(PIXELS[..., 0]), PIXELS[..., [0, 0, 0]])


def test_files_are_turned_upright_and_shown_over_white():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    turned = encoded(PIL.Image.fromarray(np.rot90(PIXELS)), exif=exif)
    assert np.array_equal(pixels_of(turned), PIXELS)
    clear = PIL.Image.fromarray(np.dstack([PIXELS, PIXELS[::-1, :, 0]]))
    over_white = PIL.Image.new("RGB", clear.size, "white")
    over_white.paste(clear, mask=clear)
    assert np.array_equal(pixels_of(clear), over_white)
    deep = PIL.Image.fromarray(PIXELS[..., 0].astype(np.uint16) << 8)
    assert np.array_equal(pixels_of(encoded(deep))[..., 1], PIXELS[..., 0])


@pytest.mark.parametrize(
    ("picture", "error", "words"),
    [
        (PIXELS.astype(np.float32), tare.ArgumentError, "expected 0 to 1"),
        (PIXELS * np.nan, tare.ArgumentError, "nan"),
        (PIXELS.astype(np.int64), tare.ArgumentError, "int64"),
        (np.zeros((5, 5, 5), np.uint8), tare.ArgumentError, r"\(5, 5, 5\)"),
        (np.zeros((0, 5, 3), np.uint8), tare.ArgumentError, "shape"),
        ("missing.png", tare.FileError, "missing.png"),
        (b"no picture", tare.FormatError, "not a picture"),
        (encoded(PIL.Image.fromarray(PIXELS))[:999], tare.FormatError, "damaged"),
        (tare.Video([PIXELS, PIXELS[1:]]), tare.ArgumentError, "frame 1"),
    ],
    ids=range(9),
)
def test_a_bad_picture_is_refused_by_name(seeing_model, picture, error, words):
    with pytest.raises(error, match=words):
        seeing_model.chat("x", images=[picture])


def test_a_string_in_a_message_opens_no_file(seeing_model, tmp_path):
    PIL.Image.fromarray(PIXELS).save(path := tmp_path / "private.png")
    for name in str(path), path.as_uri():
        for part in {"image_url": {"url": name}}, {"image": name}, {"video": [name]}:
            with pytest.raises(tare.ArgumentError, match="data: URL"):
                seeing_model.chat([user({"type": next(iter(part)), **part})])
