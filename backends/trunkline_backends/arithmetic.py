"""Sums as a person would write them: 0.1 + 0.2 is 0.3, and 5.0 is 5."""

from decimal import MAX_PREC, Context, Decimal
from typing import Annotated

from pydantic import FiniteFloat, WithJsonSchema

# `float` alone would round large integers.
Number = Annotated[int | FiniteFloat, WithJsonSchema({"type": "number"})]

_EXACT = Context(prec=MAX_PREC)


def total(*numbers: float) -> str:
    """Return the exact sum in plain digits."""
    result = Decimal(0)
    for number in numbers:
        result = _EXACT.add(result, Decimal(str(number)))
    return f"{_EXACT.normalize(result):f}"
