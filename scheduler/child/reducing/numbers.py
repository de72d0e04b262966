"""Python numbers that remember how they came from a tensor's size or value.

A compiler treats those as symbols, and goes wrong in other ways than with a constant.
"""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
_SIGNS |= {"pow": "**", "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
_FUNCTIONS = ("sqrt", "exp", "log", "log2", "sin", "cos", "tanh", "pow", "floor", "ceil", "trunc")
# A longer expression becomes a constant, since a loop can double it at each turn.
_LONGEST = 200


class Remembering:
    code: str


class _Integer(Remembering, int):
    pass


class _Real(Remembering, float):
    pass


def remembering(value: Any, code: str) -> Any:
    if type(value) not in (int, float) or len(code) > _LONGEST:
        return value
    number = _Integer(value) if type(value) is int else _Real(value)
    number.code = code
    return number


def forgotten(value: Any) -> Any:
    if isinstance(value, _Integer):
        return int.__int__(value)
    return float.__float__(value) if isinstance(value, _Real) else value


def spelled_number(value: Any) -> str:
    if isinstance(value, Remembering):
        return value.code
    return repr(value) if math.isfinite(abs(value)) else f"{type(value).__name__}('{value}')"


def _following(function: Callable[..., Any], form: str, reflected: bool = False) -> Any:
    def follow(*given: Any) -> Any:
        given = given[::-1] if reflected else given
        result = function(*map(forgotten, given))
        are_numbers = all(isinstance(one, int | float) for one in given)
        if not (are_numbers and any(isinstance(one, Remembering) for one in given)):
            return result
        codes = [*map(spelled_number, given)]
        signed = [f"({code})" if code.startswith("-") else code for code in codes]
        return remembering(result, form.format(*signed, all=", ".join(codes)))

    def leave_to_the_other(number: Any, other: Any) -> Any:
        return follow(number, other) if isinstance(other, int | float) else NotImplemented

    return leave_to_the_other if "{1}" in form else follow


for _name, _sign in _SIGNS.items():
    _function, _form = getattr(operator, f"__{_name}__"), f"({{0}} {_sign} {{1}})"
    setattr(Remembering, f"__{_name}__", _following(_function, _form))
    setattr(Remembering, f"__r{_name}__", _following(_function, _form, reflected=True))
_OF_ONE: dict[str, Any] = {"neg": operator.neg, "abs": abs, "round": round}
for _name, _function in _OF_ONE.items():
    _form = "(-{0})" if _name == "neg" else f"{_name}({{all}})"
    setattr(Remembering, f"__{_name}__", _following(_function, _form))


@contextmanager
def following_math() -> Iterator[None]:
    real = {name: getattr(math, name) for name in _FUNCTIONS}
    vars(math).update({n: _following(one, f"math.{n}({{all}})") for n, one in real.items()})
    try:
        yield
    finally:
        vars(math).update(real)
