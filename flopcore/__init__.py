"""What a neural network costs: MACs, FLOPs and parameters, for PyTorch and PaddlePaddle.

The names in `__all__` and the modules of `flopcore.compat` are public. All else is internal.
"""

__version__ = "0.1.0"

from flopcore._comparing.comparison import Comparison, compare
from flopcore._cost import Cost
from flopcore._counting import count, counting
from flopcore._errors import (
    FlopcoreError,
    IncompleteCountError,
    IncompleteCountWarning,
    InputError,
    ModelError,
)
from flopcore._generating.generation import Generation, count_generation
from flopcore._report import Report
from flopcore._saving.saved import load

__all__ = [
    "Comparison",
    "Cost",
    "FlopcoreError",
    "Generation",
    "IncompleteCountError",
    "IncompleteCountWarning",
    "InputError",
    "ModelError",
    "Report",
    "compare",
    "count",
    "count_generation",
    "counting",
    "load",
]
