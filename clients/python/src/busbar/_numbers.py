"""JSON numbers that a `float` would round."""

import weakref
from decimal import MAX_EMAX, MIN_EMIN, Decimal, InvalidOperation


class ExactFloat(float):
    """A float that keeps the digits it was read from, so that it is written back as it came.

    Arithmetic on it gives a plain `float`.
    """

    __slots__ = ("__weakref__", "text")
    text: str

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return parse_float, (self.text,)


_alive: "weakref.WeakValueDictionary[int, ExactFloat]" = weakref.WeakValueDictionary()


def exact_floats_exist() -> bool:
    """Most programs never meet such a number, and so need not search what they write for one."""
    return bool(_alive)


def parse_float(text: str) -> float:
    """A plain `float` if writing that gives the same number again, and otherwise an `ExactFloat`."""
    plain = float(text)
    written = repr(plain)
    if written == text or _decimal(written) == _decimal(text):
        return plain
    exact = ExactFloat(plain)
    exact.text = text
    _alive[id(exact)] = exact
    return exact


def exact_value(number: float | Decimal) -> Decimal | float:
    """The value that a number has in JSON. For a float that is the value of its digits, and not of its bits."""
    if isinstance(number, float):
        return _decimal(number.text if isinstance(number, ExactFloat) else float.__repr__(number))
    return number


def _decimal(text: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        # The exponent is beyond even a Decimal's, so the nearest Decimal must do for comparisons.
        sign = "-" if text.startswith("-") else ""
        return Decimal(f"{sign}1e{MIN_EMIN if float(text) == 0 else MAX_EMAX}")
