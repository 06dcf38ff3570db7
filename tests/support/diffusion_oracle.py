"""diffusers as the judge of pictures.

As in oracle.py, its pipeline runs twice, once exactly and once with the roundings of tare's design,
and tare may be a small multiple of their distance from the exact run. A pixel is also rounded to a
byte. No tolerance comes from tare's own output.
"""

from dataclasses import dataclass
from functools import cache
from unittest import mock

import numpy as np
import PIL.Image
import torch
from support import oracle
from support.diffusion_painter import Outcome
from torch.nn import functional

PARTS = ("transformer", "text_encoder", "vae")
VALUE_HEADROOM = 128  # values are divided by it before they become f16
TRAINING_STEPS = 1000
USUAL_SHIFT = 3
HALF_A_LEVEL = 0.5


class _Rounding(oracle.Rounding):
    """oracle.Rounding reads an empty list of quantised weights as all of them."""

    def __init__(self, model, quantised):
        super().__init__(model, True, 32 if quantised else 1, quantised=quantised)

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is not functional.scaled_dot_product_attention:
            return super().__torch_function__(function, types, arguments, options)
        options = dict(options or {})
        query, key, value = arguments or map(options.pop, ("query", "key", "value"))
        arguments = (query, key, value / VALUE_HEADROOM)
        return super().__torch_function__(function, types, arguments, options) * VALUE_HEADROOM


def distance(values, expected):
    """The worst value's, so that one seam or one patch shows. NaN stays NaN."""
    assert values.shape == expected.shape
    return np.max(np.abs(values - expected))


@dataclass(frozen=True)
class Expectation:
    exact: Outcome
    rounded: Outcome

    def shares(self, outcome):
        """How much of its tolerance each step's latent takes, and then the pixels."""
        runs = zip(outcome.latents, self.exact.latents, self.rounded.latents, strict=True)
        errors = [
            (distance(given, exact), distance(rounded, exact)) for given, exact, rounded in runs
        ]
        beyond_a_byte = distance(outcome.pixels, self.exact.pixels) - HALF_A_LEVEL
        errors.append((beyond_a_byte, distance(self.rounded.pixels, self.exact.pixels)))
        return np.array([error / (oracle.ALLOWED_MULTIPLE * due) for error, due in errors])

    def assert_met_by(self, outcome):
        shares = self.shares(outcome)
        assert (shares <= 1).all(), f"of the tolerances, the steps and the pixels take {shares}"

    def assert_missed_by(self, outcome):
        """Both in the last latent, and in the pixels."""
        shares = self.shares(outcome)
        assert (shares[-2:] > 1).all(), f"it takes only {shares} of the tolerances"


def _twister_noise(width, height, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(16, height // 8, width // 8, generator=generator).numpy()


class Judge:
    """It takes tare's options, and gives diffusers those that mean the same."""

    def __init__(self, folder):
        import diffusers  # here, since it takes seconds and most workers never need it

        diffusers.utils.logging.disable_progress_bar()
        parts = {"text_encoder": oracle.load(folder / "text_encoder").model}
        for name, kind in (
            ("transformer", diffusers.ZImageTransformer2DModel),
            ("vae", diffusers.AutoencoderKL),
        ):
            parts[name], report = kind.from_pretrained(
                folder / name, output_loading_info=True, low_cpu_mem_usage=False
            )
            assert not any(report.values()), report
        self.pipeline = diffusers.ZImagePipeline.from_pretrained(
            folder, low_cpu_mem_usage=False, **parts
        )
        self.from_image = diffusers.ZImageImg2ImgPipeline(**self.pipeline.components)
        for pipeline in (self.pipeline, self.from_image):
            pipeline.set_progress_bar_config(disable=True)
        self._originals = {
            name: {key: values.clone() for key, values in part.state_dict().items()}
            for name, part in parts.items()
        }

    def weights(self, part):
        """Copies, under the names of diffusers."""
        return {name: values.clone() for name, values in self._originals[part].items()}

    def _load(self, changes):
        for part in PARTS:
            weights = self._originals[part] | changes.get(part, {})
            self.pipeline.components[part].load_state_dict(weights)

    def _decode(self, latent):
        vae = self.pipeline.vae
        latents = torch.from_numpy(latent)[None] / vae.config.scaling_factor
        image = vae.decode(latents + vae.config.shift_factor).sample
        return Outcome([], self.pipeline.image_processor.postprocess(image, "np")[0] * 255)

    def _run(self, prompt="", *, steps, schedule="discrete", source=None, strength=0.75, **options):
        if (noise := options.pop("noise", None)) is None:
            assert options.pop("noise_kind") == "twister"
            noise = _twister_noise(*map(options.pop, ("width", "height", "seed")))
        if not steps:
            return self._decode(noise)
        latents = []

        def note(pipeline, step, time, tensors):
            latents.append(tensors["latents"][0].numpy())
            return {}

        texts = (prompt, options.get("negative_prompt", ""))
        self.pipeline.scheduler.set_shift(options.pop("shift", USUAL_SHIFT))
        options |= {
            "height": 8 * noise.shape[1],
            "width": 8 * noise.shape[2],
            "num_inference_steps": steps,
            "guidance_scale": options.pop("guidance", 1) - 1,
            "callback_on_step_end": note,
            "output_type": "np",
            "max_sequence_length": 32 + max(len(text.encode()) for text in texts),  # spares padding
        }
        if schedule == "discrete":
            options["sigmas"] = np.linspace(1, 1 / TRAINING_STEPS, steps).tolist()
            strength = min((int(steps * strength) + 0.5) / steps, 1)
        if source is not None:
            options |= {"image": PIL.Image.fromarray(source), "strength": strength}
        # From an image, diffusers draws twice where tare, like sd-cli, uses one noise twice.
        with mock.patch("torch.randn", return_value=torch.from_numpy(noise)[None]):
            pipeline = self.pipeline if source is None else self.from_image
            return Outcome(latents, pipeline(prompt, **options).images[0] * 255)

    @torch.no_grad()
    def run(self, options, changes=None):
        """Exactly. `changes` has weights for any of PARTS, in place of the folder's."""
        self._load(changes or {})
        return self._run(**options)

    @torch.no_grad()
    def expect(self, options, changes=None, quantised=()):
        """The inputs of the transformer's weights that `quantised` names become int8."""
        exact, model = self.run(options, changes), self.pipeline.transformer
        with _Rounding(model, [model.get_parameter(name) for name in quantised]):
            return Expectation(exact, self._run(**options))

    @torch.no_grad()
    def text_states(self, prompt):
        """With how far from them tare's may be, by oracle.distance."""
        self._load({})
        ((exact,), _) = self.pipeline.encode_prompt(prompt, do_classifier_free_guidance=False)
        with _Rounding(self.pipeline.text_encoder, []):
            ((rounded,), _) = self.pipeline.encode_prompt(prompt, do_classifier_free_guidance=False)
        due = oracle.distance(rounded.numpy(), exact.numpy())
        return exact.numpy(), oracle.ALLOWED_MULTIPLE * due


judge_of = cache(Judge)
