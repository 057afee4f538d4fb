"""Convolutions, products, recurrent layers and experts: plain, quantised and fused."""

from math import prod
from typing import Any

from flopcore import shapes
from flopcore.formulas.conv import convolution, deformable
from flopcore.formulas.einsum import einsum
from flopcore.formulas.elementwise import Elementwise, Softmax
from flopcore.formulas.linear import Bias, ExpertLayer, Product, affine_grid, experts, gemm, matmul
from flopcore.formulas.operation import Operand
from flopcore.formulas.rnn import CellWeights, Recurrent, stacked
from flopcore.graph.operators import Priced
from flopcore.graph.tables.entries import Call
from flopcore.graph.values import factors
from flopcore.trace.operation import Operation
from flopcore_onnx.operators.elementwise import activated
from flopcore_onnx.operators.table import RUNTIME, prices


def packed_weights(operator: str, settings: Any, role: str, stored: int) -> int | None:
    """Returns how many weights an operand of so many bytes holds, if the operator unpacks it."""
    name = operator.removeprefix(RUNTIME)
    if name in ("MatMulNBits", "MatMulBnb4") and role == "w":
        return int(settings["K"] * settings["N"])
    if name == "DequantizePacked":
        return int(prod(settings["shape"]))
    if name == "QMoE" and role[0] == "w":
        bits = settings.get(f"fc{role[1]}_expert_weight_bits") or settings.get("expert_weight_bits")
        return int(stored * 8 // (bits or 4))
    unpacks = name in ("GatherBlockQuantized", "Unpack") and role == "x"
    return int(stored * 8 // settings.get("bits", 4)) if unpacks else None


def turned(shape: Any, settings: Any, side: str) -> Any:
    """Returns the shape in which a product takes its factor "A" or "B"."""
    if settings.get(f"transBatch{side}"):
        shape = (*shape[1:-1], shape[0], shape[-1])
    return shapes.flipped(shape, settings.get(f"trans{side}"))


def planar(operator: str, settings: Any, image: Any) -> Any:
    """Returns the shape of an operator's input or output, with its channels first."""
    last = "Nhwc" in operator or settings.get("channels_last", operator.endswith("GroupNorm"))
    return shapes.channels_first(image) if last else image


def windows(settings: Any, kernel: Any, image: Any) -> list[shapes.Window]:
    same = "SAME" in settings.get("auto_pad", "")
    given = map(settings.get, ("strides", "pads", "dilations"))
    return shapes.windows_of(kernel, image[2:], same, *given)


@prices("Conv ConvTranspose CausalConvWithState +CausalConvWithState +NhwcConv", "x w b")
@prices("+FusedConv +NhwcFusedConv", "x w b y")
@prices("ConvInteger", "x w")
@prices("QLinearConv +QLinearConv", "x - - w - - - - b")
@prices("DeformConv", "x w offset b mask")
def _conv(call: Call, x: Any, w: Any, b: Any = None, y: Any = None, **sampling: Any) -> Priced:
    before, after = (planar(call.name, call.settings, it.shape) for it in (x, call.output))
    weight = shapes.channels_first(w.shape) if "Nhwc" in call.name else w.shape
    causal, transposed = "Causal" in call.name, call.name == "ConvTranspose"
    groups = weight[0] if causal else call.settings.get("group", 1)
    sliding = [] if causal or transposed else windows(call.settings, weight[2:], before)
    shapes.check_convolution(before, weight, after, sliding, groups, transposed)
    conv = convolution(before, weight, after, groups, transposed, factors(x, w))
    steps = deformable(conv, "mask" in sampling) if sampling else [conv]
    added = [*[Bias(call.outputs, "conv")] * bool(b), *[Elementwise(call.outputs)] * bool(y)]
    return [*steps, *added, *activated(call.settings.get("activation"), call.outputs)]


@prices("MatMul MatMulInteger +MatMulInteger16", "x w")
@prices("QLinearMatMul", "x - - w")
@prices("+DynamicQuantizeMatMul", "x w - - b")
@prices("+MatMulIntegerToFloat", "x w - - - - b")
def _matmul(call: Call, x: Any, w: Any, b: Any = None) -> Priced:
    return _after(call, matmul(x.shape, w.shape, call.output.shape, factors(x, w)), b)


@prices("Gemm +FusedGemm +GemmFastGelu", "x w b")
@prices("+FusedMatMul +TransposeMatMul +FusedMatMulActivation +MatMulBnb4", "x w")
@prices("+QGemm", "x - - w - - b")
@prices("+MatMulNBits", "x w - - - b")
@prices("GroupedMatMul", "x w - b")
def _linear(call: Call, x: Any, w: Any, b: Any = None) -> Priced:
    *rows, columns = call.output.shape or (1,)
    left = turned(x.shape, call.settings, "A")
    if "Gemm" in call.name:
        shapes.matmul(left, turned(w.shape, call.settings, "B"))
        call.check_elementwise(b)
    return _after(call, Product(prod(rows), left[-1], columns, factors(x, w)), b)


def _after(call: Call, product: Product, bias: Any) -> list[Operation]:
    alpha, beta = call.settings.get("alpha", 1), call.settings.get("beta", 1) if bias else 0
    activation = "gelu" if "Gelu" in call.name else call.settings.get("activation")
    return gemm(product, call.outputs, alpha, beta) + activated(activation, call.outputs)


@prices("Einsum", "*")
def _einsum(call: Call) -> Priced:
    equation, sizes = call.settings["equation"], [it.shape for it in call.operands]
    shapes.einsum(equation, sizes)
    return einsum(equation, sizes, [Operand(it.gradient) for it in call.operands])


@prices("AffineGrid")
def _affine_grid(call: Call, x: Any) -> Priced:
    return affine_grid(x.shape, call.outputs, Operand(x.gradient))


@prices("RNN GRU", "x w w_hidden b lengths y_state")
@prices("LSTM +DynamicQuantizeLSTM", "x w w_hidden b lengths y_state y_state_cell w_peephole")
def _recurrent(call: Call, x: Any, w: Any, w_hidden: Any, b: Any = None, **more: Any) -> Priced:
    batch = 0 if call.settings.get("layout") else 1
    sequences, tokens = x.shape[batch], prod(x.shape[:2])
    if lengths := more.get("lengths"):
        tokens = tokens if lengths.data is None else int(lengths.data.sum())
        if lengths.data is None:
            call.note("A recurrent layer's lengths are not known, so all its steps are counted.")
    quantised = call.name.startswith(RUNTIME)
    cell: Any = "lstm" if quantised else call.name.lower()
    features, hidden = (it.shape[1 if quantised else 2] for it in (w, w_hidden))
    shapes.recurrent(x.shape, features, hidden, directions := w.shape[0])
    shapes.check_states(sequences, [more[it].shape for it in more if "state" in it], batch)
    weights = CellWeights(*factors(w, w_hidden), biases=factors(b, b) if b else ())
    state = "y_state" in more and more["y_state"].gradient
    first = Recurrent(cell, tokens, sequences, features, hidden, 0, weights, x.gradient, state)
    peepholes = [Elementwise(tokens * hidden * directions, 6)] * ("w_peephole" in more)
    return [*stacked(first, [[weights] * directions], dropout=False), *peepholes]


@prices("+MoE", "x router w1 b1 w2 b2 w3 b3")
@prices("+QMoE", "x router w1 - b1 w2 - b2 w3 - b3")
def _experts(call: Call, x: Any, router: Any, **given: Any) -> Priced:
    shapes.check_experts(x.shape, router.shape, [given["w1"].shape, given["w2"].shape])
    count, hidden = router.shape[-1], x.shape[-1]
    layers = [
        ExpertLayer(
            (packed_weights(call.name, call.settings, f"w{at}", w.size) or w.size) // count,
            Operand(w.gradient), f"b{at}" in given,
        )
        for at in "132"
        if (w := given.get(f"w{at}"))
    ]  # fmt: skip
    chosen, activation = call.settings.get("k", 1), call.settings.get("activation_type", "relu")
    call.reads_rows(rows := x.size // hidden * chosen, *call.operands[2:])
    steps = experts(rows, hidden, layers, activation, Operand(x.gradient))
    return [Softmax(router.size, count), *steps]
