"""Works out a diffusion model's inputs from its config and the names that its forward takes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from inspect import signature
from math import isqrt, prod
from typing import Any

import numpy as np

from flopcore.trace.errors import FlopcoreError, InputError
from flopcore.trace.tensors import Shape
from flopcore.tracing.inputs import Inputs, InputSpec, shape_of

# The sizes of what a config leaves open: a latent's and an image's side, a clip, a sound, a text.
_LATENT_SIDE, _IMAGE_SIDE, _FRAMES, _SAMPLES = 64, 256, 9, 2**16
_CLIP_TOKENS, _TOKENS = 77, 512
_TEXT, _ADDED = "encoder_hidden_states", "added_cond_kwargs"
# The settings that give the width of the text's states. A projection's comes before attention's.
_TEXT_WIDTHS = (
    "encoder_hid_dim caption_channels joint_attention_dim text_embed_dim text_dim cap_feat_dim "
    "context_in_dim cross_attention_dim"
)
_NEVER_NEEDED = re.compile("kwargs|residual|controlnet_.*(block|sample)|generator")
_VIDEO = re.compile("3D|Video|Motion|SpatioTemporal")
_FRAMES_FIRST = re.compile("(CogVideoX|ConsisID)Transformer|SpatioTemporal")


class Component:
    """One network of a diffusion pipeline."""

    def __init__(self, model: Any, kernel: Shape) -> None:
        """`kernel` is the input channels and the sizes of its first convolution, if it has one."""
        self.kind, self.kernel = type(model).__name__, kernel
        # Some settings are left open in the config, and settled when the model is built.
        config = getattr(model, "config", None)
        self.config = {
            key: vars(model).get(key) if value is None else value
            for key, value in (config.items() if isinstance(config, Mapping) else ())
        }
        forward = type(model).forward
        parameters = list(signature(forward).parameters.values())[1:]
        self.parameters = {it.name: it for it in parameters if it.kind is it.POSITIONAL_OR_KEYWORD}
        self.required = [name for name, it in self.parameters.items() if it.default is it.empty]
        # diffusers gives None as the default of inputs that it cannot do without. Others may not.
        own_code = not str(getattr(forward, "__module__", "")).startswith("diffusers.")
        self.fillable = self.required if own_code else list(self.parameters)

    def completed(self, inputs: Inputs) -> Inputs:
        """Return the user's inputs with all others that the model is known to need."""
        # A class of the user's may mean something else by the same settings.
        with suppress(TypeError, ValueError, LookupError, AttributeError):
            inputs = self._filled(inputs)
        if self.required and not inputs:
            raise InputError(self._lacking(self.required))
        return inputs

    def _filled(self, inputs: Inputs) -> Inputs:
        given, kwargs = inputs.by_name(self.parameters), dict(inputs.kwargs)
        absent = [name for name in self.fillable if name not in given]
        main = next(iter(self.parameters), "")
        more: dict[str, Any] = {}
        if main in absent and (size := self._sample_size()):
            batch = next((shape[0] for shape in map(shape_of, given.values()) if shape), 1)
            more[main] = InputSpec((batch, *size))
        if sample := shape_of((given | more).get(main)):
            conditions = self._conditions(sample, given)
            more |= {name: conditions[name] for name in absent if name in conditions}
            if _ADDED in absent and (added := self._added_conditions(sample[0])):
                # Given beside the others, these can have a shape on the command line too.
                more[_ADDED] = {name: kwargs.pop(name, spec) for name, spec in added.items()}
        return Inputs(inputs.args, more | kwargs)

    def advice(self, inputs: Inputs, error: Exception, guessed: bool) -> str:
        """Return what to pass, if the model failed for want of an input or on `guessed` ones."""
        if isinstance(error, FlopcoreError):
            return ""
        given = inputs.by_name(self.parameters)
        absent = [name for name in self.parameters if name not in given]
        if (needed := [it for it in absent if it in self.required]) and type(error) is TypeError:
            return self._lacking(needed)
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        failure = f"{self.kind} failed ({cause or type(error).__name__})."
        optional = [
            name
            for name in absent
            if self.parameters[name].default is None and not _NEVER_NEEDED.search(name)
        ]
        if optional and "NoneType" in str(error):
            return f"{failure} It needs some of {', '.join(optional)}. {_how_to_pass(optional[0])}"
        if guessed:
            shapes = ", ".join(f"{name} {spec.shape}" for name, spec in inputs.specs().items())
            main = next(iter(self.parameters))
            return f"{failure} It was given {shapes}, from its config. {_how_to_pass(main)}"
        return ""

    def _lacking(self, names: list[str]) -> str:
        return (
            f"{self.kind} needs {', '.join(names)}, which cannot be worked out from its config. "
            + _how_to_pass(names[0])
        )

    def _setting(self, names: str, default: Any = None) -> Any:
        """Return the first of these settings that the config has."""
        return next(filter(None, map(self.config.get, names.split())), default)

    def _sample_size(self) -> Shape | None:
        """Return the main input's shape without its batch."""
        setting, kernel = self._setting, self.kernel
        denoises = "timestep" in self.parameters
        channels = setting("in_channels input_channels audio_channels", kernel and kernel[0])
        if self.kind.startswith("Autoencoder"):
            # It gives back what it takes, which its first layer may see cut into patches.
            channels, area = (
                setting("out_channels", channels),
                _first(setting("patch_size", 1)) ** 2,
            )
            channels = channels // area if channels and not channels % area else channels
        if not channels:
            return None
        if self.parameters.keys() & {"img_ids", "img_shapes", "video_coords"}:
            # The pipeline has already cut the latent into a sequence of patches.
            return (_LATENT_SIDE**2, channels)
        if len(kernel) == 2:
            return (channels, setting("sample_size", _SAMPLES))
        size = setting("sample_size", _LATENT_SIDE if denoises else _IMAGE_SIDE)
        *_, height, width = (size, size) if isinstance(size, int) else (size[0], *size)
        sides = setting("sample_height", height), setting("sample_width", width)
        if not (_VIDEO.search(self.kind) or len(kernel) == 4):
            return (channels, *sides)
        frames = setting("sample_frames num_frames", 1 if "Image" in self.kind else _FRAMES)
        if denoises:
            frames = (frames - 1) // setting("temporal_compression_ratio", 1) + 1
            frames += -frames % setting("patch_size_t", 1)
        first = _FRAMES_FIRST.search(self.kind)
        return (*((frames, channels) if first else (channels, frames)), *sides)

    def _conditions(self, sample: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return a value for each name that such models take beside this sample."""
        setting, batch = self._setting, sample[0]
        text = shape_of(given.get(_TEXT))
        tokens = text[-2] if len(text) > 2 else self._tokens()
        axes = len(setting("axes_dims_rope", "txy"))
        # A U-Net with motion modules takes the text once for each frame.
        texts = batch * prod(sample[2:-2]) if "motion_max_seq_length" in self.config else batch
        shapes = {
            _TEXT: (texts, tokens, _first(setting(_TEXT_WIDTHS))),
            "timestep": (batch,),
            "guidance": (setting("guidance_embeds") and batch,),
            "pooled_projections": (batch, setting("pooled_projection_dim")),
            "class_labels": self._class_shape(batch),
            "controlnet_cond": self._control_shape(sample),
            "added_time_ids": (batch, self._added_times()),
            "txt_ids": (tokens, axes),
            "img_ids": (sample[-2:][0], axes),
            **dict.fromkeys(("original_size", "target_size", "crop_coords"), (batch, 2)),
        }
        if "timestep" not in given:
            # A model runs without these too, so a call that spells out its inputs gets none.
            shapes["timestep_cond"] = (batch, setting("time_cond_proj_dim"))
            shapes[f"{_TEXT}_image"] = (batch, 257, setting("image_dim"))
        values: dict[str, Any] = {key: InputSpec(it) for key, it in shapes.items() if all(it)}
        # Arrays stay integers whatever precision the other inputs are given.
        if setting("num_class_embeds") or setting("norm_type") == "ada_norm_zero":
            values["class_labels"] = np.zeros(batch, np.int64)
        if setting("time_embedding_type") == "learned" or setting("norm_type") == "ada_norm":
            values["timestep"] = np.zeros(batch, np.int64)
        for mask in {"encoder_attention_mask", "encoder_mask"}.intersection(self.required):
            values[mask] = np.ones((batch, tokens), np.int64)
        if len(sample) == 3 and self.parameters.keys() & {"img_shapes", "video_coords"}:
            # The cost is the same on any grid of these many patches.
            rows = next(it for it in range(isqrt(sample[1]), 0, -1) if not sample[1] % it)
            grid = {"num_frames": 1, "height": rows, "width": sample[1] // rows}
            values |= grid | {"img_shapes": [[tuple(grid.values())]] * batch}
        return values

    def _tokens(self) -> int:
        usual = _CLIP_TOKENS if "sample" in self.parameters else _TOKENS
        return int(self._setting("max_text_seq_length text_len", usual))

    def _class_shape(self, batch: int) -> tuple[Any, ...]:
        kind = self._setting("class_embed_type", "")
        if kind == "identity":
            return batch, self._setting(
                "time_embedding_dim", 4 * self.config["block_out_channels"][0]
            )
        if kind.endswith("projection"):
            return batch, self._setting("projection_class_embeddings_input_dim")
        return (kind == "timestep" and batch,)

    def _control_shape(self, sample: Shape) -> Shape:
        """Return the shape of a ControlNet's hint: an image that it shrinks, or else a latent."""
        prefix = "ctrl_" * ("ctrl_conditioning_channels" in self.config)
        if stages := self._setting(f"{prefix}conditioning_embedding_out_channels"):
            sides = (side << len(stages) - 1 for side in sample[-2:])
            return (sample[0], self.config[f"{prefix}conditioning_channels"], *sample[2:-2], *sides)
        extra = self._setting("extra_conditioning_channels extra_condition_channels", 0)
        axis = 2 if len(sample) == 3 else 1
        return tuple(size + extra * (at == axis) for at, size in enumerate(sample))

    def _added_times(self) -> int:
        """Return how many embedded numbers, such as sizes and offsets, fit the added condition."""
        width = self._setting("projection_class_embeddings_input_dim", 0)
        return int(width // self._setting("addition_time_embed_dim", width + 1))

    def _added_conditions(self, batch: int) -> dict[str, InputSpec]:
        setting = self._setting
        kind, shapes = setting("addition_embed_type", ""), {}
        if kind == "text_time":
            each, width = (
                setting("addition_time_embed_dim"),
                setting("projection_class_embeddings_input_dim"),
            )
            times = min(6, (width - 1) // each)
            shapes = {"text_embeds": (batch, width - times * each), "time_ids": (batch, times)}
        elif "image" in kind:
            width = setting("cross_attention_dim" if kind == "text_image" else "encoder_hid_dim")
            shapes = {"image_embeds": (batch, width)}
            shapes |= {"text_embeds": (batch, width)} if kind == "text_image" else {}
        elif setting("use_additional_conditions"):
            shapes = {"resolution": (batch, 2), "aspect_ratio": (batch, 1)}
        return {name: InputSpec(shape) for name, shape in shapes.items()}


def _how_to_pass(name: str) -> str:
    return f"Pass inputs by name, as shape={{{name!r}: (1, ...)}} or in kwargs=."


def _first(setting: Any) -> Any:
    """Return a setting that may be given once for each block."""
    return setting[0] if isinstance(setting, (list, tuple)) else setting
