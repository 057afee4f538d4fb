"""The command's options, checked before any model is built."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace, RawDescriptionHelpFormatter
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from flopcore.cli import values
from flopcore.cli.destination import destination
from flopcore.cli.status import BUDGETS
from flopcore.cli.sweeps import expand
from flopcore.output.formats import FORMATS, format_of
from flopcore.sources.building import did_you_mean
from flopcore.trace.errors import InputError
from flopcore.tracing.inputs import Inputs, InputSpec
from flopcore.version import __version__

# An option at the start of its line of help, and not one that is only spoken of.
_FLAG = re.compile(r"^  (?:-\w[^,]*, )?(--[\w-]+)", re.MULTILINE)
_COMMANDS = {
    "count": "Count a model layer by layer, or several in one summary table.",
    "compare": "Tell whether two models are the same network, in one framework or across two.",
    "estimate": "Estimate a model's peak memory on a GPU, and with --hardware its time.",
}
_EPILOG = """\
a MODEL is one of:
  torchvision:resnet50, timm:vit_base_patch16_224, paddle:resnet50
  hf:openai-community/gpt2, hf:ORG/PIPELINE/unet, or hf: and a local folder
  package.module:name, path/file.py:name   (a model, or a callable that builds one)
  model.pt2, model.onnx, inference.json, model.pdmodel (an exported model)
  report.json                              (a saved report)

examples:
  flopcore count torchvision:resnet50
  flopcore count net.py:build --shape 1,3,224,224 --max-macs 4.5G -o cost.html
  flopcore compare torchvision:resnet50 paddle:resnet50
  flopcore estimate torchvision:resnet50 --batch 256 --training --hardware rtx4090

exit status:
  0 all is well                    2 bad input, or the model failed
  1 over budget, or different      3 incomplete under --strict or a budget
"""


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(
            **settings,
            epilog=_EPILOG,
            formatter_class=RawDescriptionHelpFormatter,
            # An abbreviation would stop working when an option is added.
            allow_abbrev=False,
        )
        self.add_argument("--version", action="version", version=f"flopcore {__version__}")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.rstrip('.')}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> Namespace | None:
    """Returns the options, or None if it has printed the help or the version."""
    description = "The MACs, FLOPs and parameters of PyTorch and PaddlePaddle models."
    top = _Parser(prog="flopcore", description=description)
    subparsers = top.add_subparsers(metavar="COMMAND", required=True)
    parsers = {}
    for command, text in _COMMANDS.items():
        parsers[command] = subparsers.add_parser(command, help=text, description=text)
        _add_options(parsers[command], command)
    try:
        if not argv or argv[0] not in parsers:
            top.parse_args(argv[:1])
        rows = expand(argv[1:]) if argv[0] != "compare" else [({}, list(argv[1:]))]
        variants = [(row, _parsed(parsers, argv[0], words)) for row, words in rows]
    except SystemExit:
        return None
    options = variants[0][1]
    # The options for each row of a sweep, with its values. Without one, there are only these.
    options.variants = variants
    return options


def _parsed(parsers: Mapping[str, ArgumentParser], command: str, argv: Sequence[str]) -> Namespace:
    options, unknown = parsers[command].parse_known_intermixed_args(_join_negative_values(argv))
    if unknown:
        word = unknown[0].partition("=")[0]
        known = {name: _FLAG.findall(it.format_help()) for name, it in parsers.items()}
        others = (f" It goes with `flopcore {name}`." for name in known if word in known[name])
        hint = next(others, "") or did_you_mean(word, known[command])
        raise InputError(f"Unknown argument {word}.{hint or f' See `flopcore {command} --help`.'}")
    options.command = command
    return _checked(options)


def _add_options(parser: ArgumentParser, command: str) -> None:
    parser.usage = f"%(prog)s MODEL {'MODEL' if command == 'compare' else '[MODEL ...]'} [options]"
    parser.add_argument("models", nargs="+", metavar="MODEL", help="see below")
    parser.set_defaults(prompt=None, new_tokens=None, serving=False, max_memory=None)
    parser.set_defaults(top=None, vary=None, label=None, columns=None)

    add = parser.add_argument_group("what to count").add_argument
    add(
        "--shape",
        action="append",
        type=values.shape,
        metavar="[NAME=]SHAPE",
        help="an input's shape, batch included: 1,3,224,224 or 1x3x224x224. Repeat it for "
        "several inputs; NAME= makes a keyword input. Zoo models have a default",
    )
    add(
        "--batch",
        type=values.tokens,
        metavar="N",
        help="the batch, in place of that of the given or default shapes; or the number of prompts",
    )
    add(
        "--dtype",
        action="extend",
        type=values.dtypes,
        metavar="[NAME=]DTYPE",
        help="one for all inputs, or one each (default: the model's own, or integer for ids)",
    )
    add(
        "--set",
        action="append",
        type=values.setting,
        metavar="KEY=VALUE",
        help="an argument for building the model, such as num_classes=10",
    )
    add(
        "--mode",
        choices=("auto", "shapes", "real"),
        help="shapes does no arithmetic, real runs the model, and auto (the default) takes "
        "shapes unless the model needs values",
    )
    add("--training", action="store_true", help="count in training mode, with the backward pass")
    add("--skip-masked", action="store_true", help="count only the pairs that attention keeps")
    text = "prices of your own: a dict of layer classes or operator names, and functions"
    add("--rules", type=values.code, metavar="FILE.py:NAME", help=text)
    add("--ignore", action="append", default=[], metavar="PATH", help="leave out a layer's work")
    add("--trust-remote-code", action="store_true", help="let an hf: model run code of its own")
    if command != "compare":
        text = "count generation with a KV cache, from a prompt of N tokens"
        add("--prompt", type=values.tokens, metavar="N", help=text)
        add("--new-tokens", type=values.tokens, metavar="N", help="how many tokens to generate")
        text = "count generation as a serving engine runs it"
        if command == "count":
            add("--serving", action="store_true", help=text)
        else:
            add("--serving", action=BooleanOptionalAction, help=f"{text} (the default)")
            parser.set_defaults(serving=None)
            _add_estimating(parser.add_argument_group("what to estimate for").add_argument)

    add = parser.add_argument_group("output").add_argument
    add("--depth", type=values.whole_number, metavar="N", help="show every layer down to depth N")
    if command != "compare":
        text = "show the N costliest layers, and totals by layer type and by operation"
        add("--top", type=values.tokens, metavar="N", help=text)
        text = (
            "one row for each value. Write NAME in place of a size or a value, as in "
            "--shape 1,3,s,s or --batch b; otherwise it goes to the model, as with --set"
        )
        add("--vary", action="append", metavar="NAME=V1,V2", help=text)
        add("--label", action="append", metavar="TEXT", help="a name for each model or row")
        text = "the columns of a summary, such as params,macs"
        add("--columns", type=values.columns, metavar="NAMES", help=text)
    add("--format", choices=FORMATS, help="default: what the suffix of -o names, or text")
    add("-o", "--output", metavar="FILE", help="write the report to FILE, not to standard output")
    add("--conventions", action="store_true", help="add the figures that other counters would give")
    add("--traceback", action="store_true", help="show errors in full, and frameworks' warnings")

    add = parser.add_argument_group("checks").add_argument
    add("--strict", action="store_true", help="fail if an operation has no price")
    text = "let this uncounted operator pass --strict and budgets"
    add("--allow", action="append", default=[], metavar="OPERATOR", help=text)
    for figure, label in BUDGETS.items():
        text = f"fail above this many {label}, such as {'25M' if figure == 'params' else '4.5G'}"
        add(f"--max-{figure}", type=values.budget, metavar="AMOUNT", help=text)
    if command == "estimate":
        text = "fail above this peak memory, such as 24GiB"
        add("--max-memory", type=values.size, metavar="SIZE", help=text)


def _add_estimating(add: Callable[..., Any]) -> None:
    text = "a name such as a100, or flops=312T,bandwidth=2T,memory=80G"
    add("--hardware", type=values.hardware, metavar="DEVICE", help=text)
    add("--optimizer", choices=("adamw", "sgd", "none"), help="with --training (default: adamw)")
    add("--autocast", choices=("float16", "bfloat16"), help="use mixed precision")
    text = "spread weights, gradients and optimiser state over N devices"
    add("--shards", type=values.tokens, metavar="N", help=text)
    add("--kv-dtype", metavar="DTYPE", help="with --prompt: the type of the KV cache")


def _join_negative_values(argv: Sequence[str]) -> list[str]:
    """Rewrites `--shape -1,3` as `--shape=-1,3`, since argparse would take -1,3 for an option."""
    words: list[str] = []
    for word in argv:
        if words and re.fullmatch(r"--[\w-]+", words[-1]) and re.match(r"-\d", word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _checked(options: Namespace) -> Namespace:
    for name in options.models:
        if re.fullmatch(r"[\d,x]*\d[,)\]]?", name) and not os.path.exists(name):
            raise InputError(f"{name!r} is not a model. Write a shape as --shape 1,3,224,224.")
    if options.command == "compare" and len(options.models) != 2:
        raise InputError(f"compare takes two models; got {len(options.models)}.")
    several = len(options.models) > 1 and options.command == "estimate"
    options.labelled = bool(several or options.vary or options.label or options.columns)
    if options.top and (options.labelled or len(options.models) > 1):
        raise InputError("--top ranks the layers of one model, and does not go with a summary.")
    if options.top and options.depth is not None:
        raise InputError("--top ranks layers of every depth, so it does not go with --depth.")
    if options.labelled and options.conventions:
        raise InputError("--conventions does not go with --vary, --label or --columns.")
    if options.command == "estimate":
        _check_estimate(options)
    if options.prompt or options.new_tokens or options.serving:
        _check_generation(options)
    shapes = options.shape or []
    for flag in "shape", "dtype", "set":
        names = Counter(name for name, _ in getattr(options, flag) or () if name)
        if twice := [name for name, times in names.items() if times > 1]:
            raise InputError(f"--{flag} is given twice for {twice[0]!r}.")
    options.shape = Inputs(
        tuple(InputSpec(shape) for name, shape in shapes if not name),
        {name: _input(shape) for name, shape in shapes if name},
    )
    options.dtype = _dtype(options.dtype or [], [name for name, _ in shapes])
    options.set = dict(options.set or ())
    to_file = options.output not in (None, "-")
    options.output = destination(options.output, options.models) if to_file else None
    if not options.format:
        options.format = _format(options.output) if options.output else "text"
    return options


def _input(shape: tuple[int, ...]) -> Any:
    """Returns an input to make up, or else an empty one, which has no values to make."""
    if all(shape):
        return InputSpec(shape)
    import numpy as np

    try:
        return np.empty(shape, np.float32)
    except ValueError:
        raise InputError(f"The shape {shape} is more than a tensor can have.") from None


def _check_estimate(options: Namespace) -> None:
    if options.optimizer and not options.training:
        raise InputError("--optimizer goes with --training.")
    if options.kv_dtype and not options.prompt:
        raise InputError("--kv-dtype goes with --prompt, which estimates generation.")
    if options.autocast and options.prompt:
        raise InputError("--autocast does not go with --prompt. Set the model's type with --dtype.")


def _check_generation(options: Namespace) -> None:
    if not (options.prompt and options.new_tokens):
        raise InputError("Counting generation takes both --prompt and --new-tokens.")
    if options.training:
        raise InputError("--training does not go with --prompt, which counts generation.")
    if any(name in ("", "input_ids") for name, _ in options.shape or ()):
        raise InputError(
            "--shape does not go with --prompt, which counts generation, unless it names another "
            "input, as in --shape pixel_values=1,3,336,336."
        )
    if len(options.models) > 1 and not options.labelled:
        raise InputError(
            "--prompt counts one model at a time, unless you give --columns or --label."
        )


def _dtype(dtypes: Sequence[tuple[str, str]], inputs: Sequence[str]) -> Any:
    """Returns the `dtype` argument of `count`. `inputs` are the shapes' names, as typed."""
    plain = [dtype for name, dtype in dtypes if not name]
    if not plain:
        return dict(dtypes) or None
    if len(plain) < len(dtypes):
        raise InputError("Give every --dtype an input's name, or none.")
    if len(plain) == 1:
        return plain[0]
    if len(plain) != len(inputs):
        return plain
    # `count` takes the positional inputs first.
    return [plain[index] for index in sorted(range(len(plain)), key=lambda at: bool(inputs[at]))]


def _format(path: Path) -> str:
    try:
        return format_of(path.name)
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')}, or give --format.") from None
