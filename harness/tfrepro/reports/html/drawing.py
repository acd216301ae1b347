"""Draw lines and marks as inline SVG. leather draws them, and the page's style sheet colours them."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import leather
from markupsafe import Markup

WIDTH = 540
HEIGHT = 250
MOST_POINTS = 240
MOST_MARKS = 60

Point = tuple[float, float]

# Every role has a shape or a dash of its own, so that nothing depends on colour.
_GLYPHS = {
    "dot": "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0z",
    "box": "m-3-3h6v6h-6z",
    "compile": "m0-8l7.5 13h-15z",
}
_STYLE_ATTRIBUTES = ("fill", "stroke", "stroke-width", "font-family", "font-size")


@dataclass(frozen=True)
class Chart:
    svg: Markup
    roles: frozenset[str]  # what is drawn, for the legend
    note: str  # what was left out


@dataclass(frozen=True)
class Layer:
    role: str
    points: Sequence[Point]
    glyph: str | None = None  # None for a line


@dataclass(frozen=True)
class Axis:
    """A range with its ticks. leather takes it as a scale."""

    low: float
    high: float
    ticks: Sequence[float]
    label: Callable[[float], str]

    def project(self, value: float, start: float, end: float) -> float:
        return round(start + (end - start) * (value - self.low) / (self.high - self.low), 1)

    def contains(self, value: float) -> bool:
        return self.low <= value <= self.high

    def drawing(self) -> Any:
        return leather.Axis(list(self.ticks), lambda value, *_: self.label(value))


class _Line(leather.Line):  # type: ignore[misc]
    """A line without a legend. The page has that, in text that wraps."""

    def __init__(self, role: str) -> None:
        super().__init__("currentColor")
        self._role = role

    def legend_to_svg(self, *_: object) -> list[object]:
        return []

    def to_svg(self, *args: Any) -> ElementTree.Element:
        group: ElementTree.Element = super().to_svg(*args)
        group.set("class", f"line {self._role}")
        return group


class _Marks(_Line):
    def __init__(self, role: str, glyph: str) -> None:
        super().__init__(role)
        self._glyph = _GLYPHS[glyph]

    def to_svg(self, *args: Any) -> ElementTree.Element:
        group = super().to_svg(*args)
        group.set("class", f"marks {self._role}")
        for path in group:  # the line's corners become the marks' centres
            path.set("d", re.sub(r"[ML] (\S+ \S+)", rf"M\1{self._glyph}", path.attrib["d"]))
        return group


def draw(layers: Sequence[Layer], title: str, x: Axis, y: Axis, note: str = "") -> Chart:
    """Return a chart of the layers. `note` says what the caller has left out."""
    chart = leather.Chart()
    chart.set_x_scale(x)
    chart.set_y_scale(y)
    chart.set_x_axis(x.drawing())
    chart.set_y_axis(y.drawing())
    notes = [note] if note else []
    drawn = [layer for layer in layers if layer.points]
    for layer in drawn:
        if layer.glyph is None:
            points = thinned(layer.points)
            shape = _Line(layer.role)
            left_out = "Long lines show the extremes of each stretch."
        else:
            points = layer.points[:: math.ceil(len(layer.points) / MOST_MARKS)]
            shape = _Marks(layer.role, layer.glyph)
            left_out = f"{len(points)} of {len(layer.points):,} steps that compiled are marked."
        if len(points) < len(layer.points) and left_out not in notes:
            notes.append(left_out)
        chart.add_series(leather.Series(points), shape)
    return Chart(_svg(chart, title), frozenset(layer.role for layer in drawn), " ".join(notes))


def thinned(points: Sequence[Point], most: int = MOST_POINTS) -> Sequence[Point]:
    """Return both ends, and the lowest and highest point of each stretch, so that no spike is lost."""
    if len(points) <= most:
        return points
    size = math.ceil(2 * len(points) / most)
    kept = {points[0], points[-1]}
    for start in range(0, len(points), size):
        stretch = points[start : start + size]
        kept.add(min(stretch, key=_height))
        kept.add(max(stretch, key=_height))
    return sorted(kept)


def round_ticks(high: float) -> list[float]:
    """Return round numbers from 0 that reach at least as far as `high`."""
    return [float(tick) for tick in leather.Linear(0, max(high, 1)).ticks()]


def _height(point: Point) -> float:
    return point[1]


def _svg(chart: Any, title: str) -> Markup:
    # The view leaves out leather's margins, and the room that it keeps for a legend.
    root = ElementTree.Element("svg", {"viewBox": f"16 30 {WIDTH - 20} {HEIGHT - 48}", "role": "img"})
    ElementTree.SubElement(root, "title").text = title
    root.append(chart.to_svg_group(WIDTH, HEIGHT))
    for element in root.iter():
        for name in _STYLE_ATTRIBUTES:
            element.attrib.pop(name, None)
    return Markup(ElementTree.tostring(root, encoding="unicode"))  # it holds figures, and no text of a run
