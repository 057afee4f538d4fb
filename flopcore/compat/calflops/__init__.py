"""In place of calflops: `from flopcore.compat.calflops import calculate_flops`."""

from flopcore.compat.calflops._calculate import calculate_flops, calculate_flops_hf
from flopcore.compat.calflops._models import create_empty_model, generate_transformer_input
from flopcore.compat.calflops._pipeline import CalFlopsPipline
from flopcore.compat.calflops._strings import (
    bytes_to_string,
    flops_to_string,
    macs_to_string,
    number_to_string,
    params_to_string,
)

__all__ = [
    "CalFlopsPipline",
    "bytes_to_string",
    "calculate_flops",
    "calculate_flops_hf",
    "create_empty_model",
    "flops_to_string",
    "generate_transformer_input",
    "macs_to_string",
    "number_to_string",
    "params_to_string",
]
