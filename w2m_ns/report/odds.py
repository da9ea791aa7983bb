"""A p-value in words that never claim more than it does."""

from __future__ import annotations

_POWERS = (
    *("ten", "a hundred"),
    *(f"{count} {name}" for name in ("thousand", "million", "billion") for count in ("a", "ten", "a hundred")),
    "a trillion",
)
"""From 10 to 10^12. Beyond that, a fault in a computer or a mix-up of files is likelier than luck."""


def odds(p_value: float) -> str:
    """As "less than one chance in a billion", or "more than a slight chance" from a tenth upwards."""
    below = [name for power, name in enumerate(_POWERS, 1) if p_value < float(f"1e-{power}")]
    return f"less than one chance in {below[-1]}" if below else "more than a slight chance"
