"""Code that draws a tensor like a given one, from a few rounded figures and none of its values."""

import math
from typing import Any

import torch

from ....schemas.reduction import Drawn

_SAMPLE = 1 << 16
# Values that are far apart in size are drawn by their logarithm.
_WIDE_SPREAD = 1e4
_FEW = 16
# Counts, halves, pixels and decimals keep their grid, since a tie or a rounding may be the fault.
_GRIDS = (1, 2, 10, 100, 255, 1000)


def drawn_like(tensor: torch.Tensor, role: Any) -> Drawn:
    flat = tensor.detach().flatten()
    # An odd step, so that the sample does not fall into one column.
    code, dtype = _code(flat[:: len(flat) // _SAMPLE | 1].cpu())
    moves = [repr(tensor.device.type)] * (tensor.device.type != "cpu")
    if moves := moves + [str(tensor.dtype)] * (tensor.dtype != dtype):
        code = f"({code}).to({', '.join(moves)})"
    order = [*range(tensor.dim())]
    if not tensor.is_contiguous():
        order.sort(key=lambda k: -(tensor.stride()[k] or math.inf))
    return Drawn(role, code, [*tensor.shape], order, tensor.requires_grad)


def _code(values: torch.Tensor) -> tuple[str, torch.dtype]:
    """Also returns the dtype that the code gives."""
    if not len(values):
        return "torch.zeros($shape)", torch.float32
    if values.is_complex():
        size = _rounded(values.abs().nan_to_num(0, 0).mean())
        return f"torch.randn($shape, dtype=torch.cfloat) * {size}", torch.cfloat
    if values.dtype == torch.bool:
        return f"torch.rand($shape) < {_rounded(values.double().mean(), 2)}", torch.bool
    if not values.is_floating_point():
        return _integers(values.long()), torch.int64
    values = values.double()
    finite = values[values.isfinite()]
    plain = finite[finite != 0]
    code, dtype = _reals(plain) if len(plain) else ("torch.zeros($shape)", torch.float32)
    special = {"torch.nan": values.isnan(), "0": (values == 0) & bool(len(plain))}
    special |= {"torch.inf": values.isposinf(), "-torch.inf": values.isneginf()}
    special |= {"-0.0": (values == 0) & values.signbit()}
    for spelling, found in special.items():
        if (share := _rounded(found.double().mean())) > 0:
            code = f"({code}).masked_fill(torch.rand($shape) < {share}, {spelling})"
    return code, dtype


def _integers(values: torch.Tensor) -> str:
    low, high = int(values.min()), int(values.max())
    if low == high:
        return f"torch.full($shape, {low})"
    count = "torch.Size($shape).numel()"
    if high - low + 1 == len(values) == len(values.unique()):
        order = "arange" if (values.diff() > 0).all() else "randperm"
        return f"torch.{order}({count}).view($shape)" + f" + {low}" * bool(low)
    code = f"torch.randint({low}, {min(high + 1, 2**63 - 1)}, $shape)"
    return code + ".sort().values" * bool(len(values) > 2 and (values.diff() >= 0).all())


def _reals(values: torch.Tensor) -> tuple[str, torch.dtype]:
    low, high, sizes = float(values.min()), float(values.max()), values.abs()
    if float(sizes.max()) > torch.finfo(torch.float32).max:
        return f"torch.randn($shape).double() * {_rounded(sizes.mean())}", torch.float64
    if low == high:
        return f"torch.full($shape, {_rounded(low, 2)})", torch.float32
    for parts in _GRIDS:
        on_grid = (values * parts).round() / parts
        if float(sizes.max()) < 2**53 and torch.equal(on_grid.float(), values.float()):
            code = f"torch.randint({round(low * parts)}, {round(high * parts) + 1}, $shape)"
            return (f"{code} / {parts}" if parts > 1 else f"{code}.float()"), torch.float32
    if float(sizes.max() / sizes.quantile(0.25)) > _WIDE_SPREAD:
        least, most = (round(math.log10(one), 1) for one in (sizes.min(), sizes.max()))
        code = f"10 ** torch.empty($shape).uniform_({least}, {min(most, 38)})"
        return code + " * torch.randn($shape).sign()" * (low < 0), torch.float32
    mean, spread = float(values.mean()), float(values.std())
    if low > 0 or high < 0:
        # What is never negative may be a variance or a probability, and must stay in range.
        digits = 2 + max(0, round(math.log10(abs(mean) / spread)))
        bounds = f"{_rounded(low, digits)}, {_rounded(high, digits)}"
        return f"torch.empty($shape).uniform_({bounds})", torch.float32
    scale = f" * {_rounded(spread)}" * (_rounded(spread) != 1)
    is_off_centre = len(values) > _FEW and abs(mean) > spread / 2
    return f"torch.randn($shape){scale}" + f" + {_rounded(mean)}" * is_off_centre, torch.float32


def _rounded(value: Any, digits: int = 1) -> float:
    return float(f"{float(value):.{digits}g}")
