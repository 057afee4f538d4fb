"""The floating operands to which Paddle's autograd sends no gradient, live or in a program."""

from flopcore_paddle.operators.call import each

_ALL = """
detach share_data _copy_to copy full full_with_tensor full_like zeros_like ones_like empty_like
arange range_v2 linspace logspace one_hot diag_embed bernoulli binomial standard_gamma floor_divide
trunc_divide nextafter clip_by_norm histogram bincount unique unique_consecutive eigvals lstsq
prior_box box_coder yolo_box matrix_nms multiclass_nms3 generate_proposals
"""
# Most of the later operands give a shape, a position or a setting.
_AFTER_THE_FIRST = """
expand_as reduce_as scale clip dropout pad pad3d roi_align roi_pool psroi_pool nearest_interp
linear_interp bilinear_interp bicubic_interp trilinear_interp set_value fill_diagonal_tensor
label_smooth log_loss
"""
# By operator, the positions of those operands among its tensors.
NO_GRADIENT_AT: dict[str, slice] = {
    **each(_ALL, slice(None)),
    **each(_AFTER_THE_FIRST, slice(1, None)),
    **each("gammainc gammaincc", slice(1)),
    "lerp": slice(2, None),
}
