"""Inputs that suit a transformers model, worked out from its config and its forward method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flopcore.sources.hub.settings import plain_token, setting
from flopcore.trace.errors import InputError
from flopcore.trace.tensors import Shape
from flopcore.tracing.adapter import positional_names
from flopcore.tracing.inputs import Inputs, InputSpec, dtype_name, shape_of

TOKENS = 128
_IMAGE_SIZE = 224
_SAMPLES_A_SECOND = 16_000
_FRAMES_A_SECOND = 100
_IDS, _DECODER_IDS = "input_ids", "decoder_input_ids"
# What can be given in place of each side's usual input.
_ENCODER_INPUTS = {"inputs_embeds", "encoder_outputs"}
_DECODER_INPUTS = {_DECODER_IDS, "decoder_inputs_embeds", "labels"}


@dataclass(frozen=True)
class Tokens(InputSpec):
    """Text of one plain token: models treat padding and placeholders differently."""

    # Some classifiers read the position of the end-of-text token.
    last: int | None = None

    def values(self) -> NDArray[Any]:
        values = np.full(self.shape, self.token)
        if self.last is not None and self.shape:
            values[..., -1] = self.last
        return values


@dataclass(frozen=True)
class Fixed(InputSpec):
    """Integers that are known to suit the model, and that are the same in every row."""

    row: Any = field(default=None, compare=False)

    @property
    def is_typical(self) -> bool:
        return True

    def values(self) -> NDArray[Any]:
        return np.broadcast_to(self.row, self.shape).copy()


def suited(model: Any, inputs: Inputs) -> Inputs:
    """The user's inputs under the names that the model expects, and any that it needs besides."""
    parameters = positional_names(model.forward)
    main = main_input(model)
    needed = _needed(model, main, parameters)
    # Switches, such as `use_cache=False`, are no input.
    switches = all(isinstance(one, (int, NoneType)) for one in inputs.kwargs.values())
    if not inputs.args and switches and (shape := _default_shape(model, main)):
        inputs = Inputs((), {main: InputSpec(shape), **inputs.kwargs})
    inputs = _by_keyword(inputs, parameters, needed).named(parameters)
    given = inputs.by_name(parameters)
    shapes = [shape_of(given.get(name)) for name in (*needed, "inputs_embeds")]
    shapes = [it for it in shapes if len(it) > 1]
    more = {}
    for name in needed if shapes else ():
        supplied = _DECODER_INPUTS if name == _DECODER_IDS else {name, *_ENCODER_INPUTS}
        if all(given.get(key) is None for key in supplied):
            like_source = name == _DECODER_IDS and main == _IDS
            shape = shapes[0][:2] if like_source else _default_shape(model, name)
            if shape:
                more[name] = InputSpec((shapes[0][0], *shape[1:]))
    return with_tokens(model, Inputs(inputs.args, {**inputs.kwargs, **more}).named(parameters))


def prompt_for(model: Any, given: Inputs, tokens: int) -> tuple[Inputs, Shape]:
    """Return the inputs to generate from, and their text's shape. `tokens` is the default's."""
    main = main_input(model)
    # An encoder of sound or images leaves the text to the decoder.
    text = _DECODER_IDS if model.config.is_encoder_decoder and main != _IDS else _IDS
    inputs = dict(given.kwargs) if given else {text: InputSpec((1, tokens))}
    if text != _IDS and _IDS in inputs:
        inputs.setdefault(text, inputs.pop(_IDS))
    if text != _IDS and main not in inputs:
        shape = _default_shape(model, main)
        if shape is None:
            raise InputError(f"The shape of {main} is not known; give it in a dict as prompt.")
        inputs = {main: InputSpec((_batch_of(inputs.get(text)), *shape[1:])), **inputs}
    if text not in inputs:
        if text == _IDS:
            raise InputError(f"The prompt needs input_ids; it has {', '.join(inputs)}.")
        inputs[text] = InputSpec((_batch_of(inputs[main]), 1))
    if len(shape := shape_of(inputs[text])) != 2:
        raise InputError(f"The prompt's {text} must be a tensor or a shape (batch, tokens).")
    filled = suited(model, Inputs((), inputs)).kwargs
    return Inputs((), {name: filled[name] for name in inputs}), shape


def with_tokens(model: Any, inputs: Inputs) -> Inputs:
    """The inputs with integer ids and masks, and ids that the model takes for plain text."""
    return inputs.changing({key: _filled(it, model) for key, it in inputs.specs().items()})


def main_input(model: Any) -> str:
    name = model.main_input_name
    name = name if isinstance(name, str) else name[0]
    parameters = positional_names(model.forward)
    return str(name if name in parameters or not parameters else parameters[0])


def _batch_of(value: Any) -> int:
    return int(next(iter(shape_of(value)), 1))


def _needed(model: Any, main: str, parameters: Sequence[str]) -> list[str]:
    """The inputs that the model cannot run without."""
    if getattr(model.config, "is_encoder_decoder", False) and _DECODER_IDS in parameters:
        return [main, _DECODER_IDS]
    # Two towers that are compared, as in CLIP.
    towers = [name for name in (_IDS, "pixel_values") if name in parameters]
    if len(towers) == 2 and "return_loss" in parameters:
        return towers
    return [main]


def _by_keyword(inputs: Inputs, parameters: Sequence[str], needed: list[str]) -> Inputs:
    """Bare shapes are the needed inputs, wherever the forward method has those."""
    args = inputs.args
    if len(args) > len(needed) or not all(isinstance(one, InputSpec) for one in args):
        return inputs
    names = [name for name in needed if name not in inputs.kwargs][: len(args)]
    if "pixel_values" in needed[1:] and args and len(args[0].shape) > 3:
        names = needed[::-1][: len(args)]
    # A model of the user's own may leave `main_input_name` at its default, whatever it takes.
    unlikely = names[:1] == [_IDS] and len(args[0].shape) > 3
    if len(names) < len(args) or unlikely or list(parameters[: len(args)]) in ([], names):
        return inputs
    return Inputs((), {**dict(zip(names, args, strict=True)), **inputs.kwargs})


def _filled(blank: InputSpec, model: Any) -> InputSpec:
    config = model.config
    # The model's own precision, given for all inputs, is not meant for ids, masks and labels.
    if blank.dtype == dtype_name(model.dtype):
        blank = replace(blank, dtype=None)
    whole = blank.name.endswith(("_ids", "attention_mask")) and len(blank.shape) < 4
    if whole and blank.dtype is None:
        blank = replace(blank, dtype="int64")
    if blank.name not in (_IDS, _DECODER_IDS) or isinstance(blank, Fixed):
        return blank
    if not blank.discrete:
        raise InputError(
            f"{blank.name} are integers, so dtype cannot be {blank.dtype}. For that precision, "
            f'convert the model, or name it with model_options={{"dtype": "{blank.dtype}"}}.'
        )
    end = getattr(config, "eos_token_id", None)
    ends = getattr(config, "is_encoder_decoder", False) and blank.name == _IDS
    last = end if ends and isinstance(end, int) and end < setting(config, "vocab_size", 0) else None
    return Tokens(blank.shape, blank.dtype, blank.name, plain_token(config), last)


def _default_shape(model: Any, name: str) -> Shape | None:
    """128 tokens, one image or clip at the model's size, or its window or a second of sound."""
    config = model.config
    if name in (_IDS, _DECODER_IDS):
        text = config.get_text_config(decoder=True) if name == _DECODER_IDS else config
        limit = setting(text, "max_target_positions max_position_embeddings", TOKENS)
        choices = (2,) if type(model).__name__.endswith("MultipleChoice") else ()
        return (1, *choices, min(TOKENS, limit) if limit > 0 else TOKENS)
    if name.startswith("pixel_values"):
        return _image_shape(config)
    if name in ("input_values", "input_features"):
        return _sound_shape(config, name)
    return None


def _image_shape(config: Any) -> Shape:
    if size := setting(config, "pretrained_cfg", {}).get("input_size"):
        return (1, *size)
    size = setting(config, "image_size crop_size", _IMAGE_SIZE)
    sides = (size, size) if isinstance(size, int) else tuple(size)
    frames = setting(config, "num_frames frames_per_clip", 0)
    return (1, *[frames] * bool(frames), setting(config, "num_channels", 3), *sides)


def _sound_shape(config: Any, name: str) -> Shape:
    bins = setting(config, "num_mel_bins input_feat_per_channel feature_projection_input_dim", 0)
    if name == "input_features" and bins:
        positions = setting(config, "max_source_positions", 0)
        if positions and setting(config, "num_mel_bins", 0):
            # A fixed window, with the bins as channels of a convolution that halves its length.
            return (1, bins, 2 * positions)
        return (1, _FRAMES_A_SECOND, bins)
    if bins and setting(config, "time_stride", 0):
        return (1, config.max_length, bins)
    samples = setting(config, "sampling_rate", _SAMPLES_A_SECOND)
    # Codecs take channels.
    if setting(config, "codebook_size", 0):
        return (1, setting(config, "audio_channels", 1), samples)
    return (1, samples)
