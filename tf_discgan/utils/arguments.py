"""Validation of scalar arguments."""

import difflib
import math
import numbers
from collections.abc import Iterable

MAX_BATCH_SIZE = 65_536


def suggest_name(value: object, names: Iterable[str], cutoff: float = 0.6) -> str:
    """Returns a hint with the name most similar to `value`, or "" if none reaches `cutoff`."""
    matches = difflib.get_close_matches(str(value), list(names), n=1, cutoff=cutoff)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def check_choice(kind: str, value: object, choices: Iterable[str]) -> None:
    """Raises `ValueError` if `value` is not in `choices`, and suggests the most similar one."""
    names = list(choices)
    if value not in names:
        formatted_names = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
        hint = suggest_name(value, names)
        raise ValueError(f"Unknown {kind} {value!r}.{hint} Expected one of: {formatted_names}.")


def check_non_negative(name: str, value: float) -> float:
    if not (isinstance(value, numbers.Real) and 0 <= value < math.inf):
        raise ValueError(f"`{name}` must be finite and non-negative. Received: {name}={value!r}")
    return value


def check_integer(name: str, value: object, minimum: int = 1, maximum: int = 2**31 - 2) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ValueError(f"`{name}` must be an integer. Received: {name}={value!r}")
    if not minimum <= int(value) <= maximum:
        raise ValueError(f"`{name}` must be from {minimum} to {maximum}. Received: {name}={value}")
    return int(value)
