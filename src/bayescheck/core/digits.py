"""Numbers written with the digits that their error supports."""

import math

MOST_DIGITS = 12


def to_error(value: float, error: float) -> str:
    """`value` down to the second significant digit of `error`."""
    if not (math.isfinite(value) and math.isfinite(error)):
        return f"{value:.4g}"
    if error <= 0:
        return f"{value:.{MOST_DIGITS}g}"
    magnitude = math.floor(math.log10(max(abs(value), error)))
    last = max(math.floor(math.log10(error)) - 1, magnitude - MOST_DIGITS + 1)
    if magnitude < -4 or magnitude >= MOST_DIGITS or last > 2:
        return f"{value:.{magnitude - last}e}"
    return f"{round(value, -last):z.{max(-last, 0)}f}"


def with_error(value: float, error: float) -> str:
    """For instance "-2.3979 ± 0.0012"."""
    if not math.isfinite(error):
        return f"{value:.2f} (error unknown)"
    return f"{to_error(value, error)} ± {to_error(error, error)}"


def from_log(log_value: float, digits: int = 4) -> str:
    """exp(`log_value`), also where a float could not hold it: "2.6e-351"."""
    if not math.isfinite(log_value) or abs(log_value) < 700:
        return f"{math.exp(log_value):.{digits}g}"
    exponent = math.floor(log_value / math.log(10))
    mantissa, _, carry = (
        f"{math.exp(log_value - exponent * math.log(10)):.{digits - 1}e}".partition("e")
    )
    return f"{mantissa}e{exponent + int(carry):+d}"
