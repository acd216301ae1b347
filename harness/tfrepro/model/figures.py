"""Numbers as text."""


def times(ratio: float) -> str:
    """Word a ratio with about three digits."""
    if ratio < 9.995:
        return f"{ratio:.2f}"
    if ratio < 99.95:
        return f"{ratio:.1f}"
    return f"{ratio:.0f}"


def figure(value: float | None) -> str:
    """Word a number with three significant digits, and no exponent."""
    if value is None:
        return ""
    if abs(value) >= 99.95 or value == 0:
        return f"{value:,.0f}"
    exponent = int(f"{value:.2e}".partition("e")[2])
    decimals = max(0, 2 - exponent)
    return f"{value:.{decimals}f}"
