"""Numbers as calflops writes them."""

from __future__ import annotations

_SIZES = {"T": 1e12, "G": 1e9, "M": 1e6, "K": 1e3, "": 1, "m": 1e-3, "u": 1e-6}


def number_to_string(num: float, units: str | None = None, precision: int = 2) -> str:
    """Such as "8.21 G". `units` is T, G, M, K, m or u; by default, the largest that fits."""
    if units is None:
        units = next((unit for unit, size in _SIZES.items() if (num or 1) >= size), "u")
    return format(round(num / _SIZES.get(units, 1), precision), "g") + " " + units


def flops_to_string(flops: float, units: str | None = None, precision: int = 2) -> str:
    """Such as "8.21 GFLOPS"."""
    return number_to_string(flops, units, precision) + "FLOPS"


def macs_to_string(macs: float, units: str | None = None, precision: int = 2) -> str:
    """Such as "4.09 GMACs"."""
    return number_to_string(macs, units, precision) + "MACs"


def bytes_to_string(b: float, units: str | None = None, precision: int = 2) -> str:
    """Such as "102.23 MB", in powers of 1,000."""
    return number_to_string(b, units, precision) + "B"


def params_to_string(params_num: float, units: str | None = None, precision: int = 2) -> str:
    """Such as "25.56 M", with B for billions."""
    text = number_to_string(params_num, "G" if units == "B" else units, precision)
    return text.rstrip().replace("G", "B")
