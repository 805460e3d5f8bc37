"""Antialiased shapes and charts for the render mode ``rgb_array``."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

IMAGE_SIZE = 512
FOREGROUND = "#1f2933"
BACKGROUND = "#ffffff"
LIGHT_GREY = "#c7ced6"
_SUPERSAMPLED_SIZE = 2 * IMAGE_SIZE  # Pillow does not antialias shapes

STRIP_CHART_STEPS = IMAGE_SIZE // 2
"""The number of steps in a strip chart."""

_MAX_STRIPS = 16
_MAX_BARS = 200

type Point = tuple[float, float]


class Canvas:
    """A square image, with coordinates from (0, 0) at the top left to (1, 1)."""

    def __init__(self) -> None:
        self._image = Image.new("RGB", (_SUPERSAMPLED_SIZE, _SUPERSAMPLED_SIZE), BACKGROUND)
        self._draw = ImageDraw.Draw(self._image)

    def draw_box(self, corner: Point, opposite: Point, fill: str) -> None:
        self._draw.rectangle(_scale_to_pixels([corner, opposite]), fill)

    def draw_line(self, points: Sequence[Point], colour: str, width: float) -> None:
        self._draw.line(
            _scale_to_pixels(points),
            colour,
            max(1, round(width * _SUPERSAMPLED_SIZE)),
            joint="curve",
        )

    def draw_disc(self, centre: Point, radius: float, fill: str) -> None:
        x, y = centre
        self._draw.ellipse(
            _scale_to_pixels([(x - radius, y - radius), (x + radius, y + radius)]), fill
        )

    def draw_arrowhead(self, centre: Point, angle: float, radius: float, fill: str) -> None:
        """Draw an arrowhead that points ``angle`` radians clockwise from the top."""
        corners = [(0, 1), (2.45, 1), (np.pi, 0.35), (-2.45, 1)]
        points = [
            compute_polar_point(centre, angle + offset, scale * radius) for offset, scale in corners
        ]
        self._draw.polygon(_scale_to_pixels(points), fill)

    def draw_text(self, centre: Point, text: str, height: float, colour: str = FOREGROUND) -> None:
        font = ImageFont.load_default(height * _SUPERSAMPLED_SIZE)
        self._draw.text(_scale_to_pixels([centre])[0], text, colour, font, anchor="mm")

    def get_pixels(self) -> NDArray[np.uint8]:
        return np.array(self._image.reduce(_SUPERSAMPLED_SIZE // IMAGE_SIZE))


def compute_polar_point(centre: Point, angle: float, distance: float) -> Point:
    """Return the point at ``angle`` radians clockwise from the top."""
    return centre[0] + distance * np.sin(angle), centre[1] - distance * np.cos(angle)


def _scale_to_pixels(points: Sequence[Point]) -> list[Point]:
    return [(round(x * _SUPERSAMPLED_SIZE), round(y * _SUPERSAMPLED_SIZE)) for x, y in points]


def draw_belief_chart(
    belief: NDArray[np.floating], state: int, names: Sequence[str]
) -> NDArray[np.uint8]:
    """Draw a bar for each state or range of states, with a marker under the true ``state``."""
    canvas = Canvas()
    states_per_bar = -(-len(belief) // _MAX_BARS)
    heights = np.add.reduceat(belief, np.arange(0, len(belief), states_per_bar))
    edges = np.linspace(0.1, 0.96, len(heights) + 1)
    y_max = 1 if len(heights) < 10 else heights.max()
    margin = (edges[1] - edges[0]) * 0.1
    for left, right, height in zip(edges, edges[1:], heights / y_max, strict=False):
        canvas.draw_box((left + margin, 0.8 - 0.66 * height), (right - margin, 0.8), "#2f74c0")
    canvas.draw_line([(0.1, 0.14), (0.1, 0.8), (0.96, 0.8)], LIGHT_GREY, 0.003)
    canvas.draw_text((0.05, 0.14), f"{y_max:.2f}", 0.035)
    canvas.draw_text((0.05, 0.8), "0", 0.035)
    canvas.draw_text((0.53, 0.06), f"belief over {len(belief):,} states", 0.045)
    canvas.draw_arrowhead((edges[state // states_per_bar] + 5 * margin, 0.84), 0, 0.025, FOREGROUND)
    canvas.draw_text(
        (0.53, 0.93), f"true state: {names[state][:28] if len(names) else state}", 0.04
    )
    return canvas.get_pixels()


def draw_strip_chart(recent: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Draw a strip for each of the first 16 columns, with the latest row on the right.

    Args:
        recent: up to ``STRIP_CHART_STEPS`` rows of values from 0 to 1.
    """
    heights = np.zeros((min(recent.shape[1], _MAX_STRIPS), 1, STRIP_CHART_STEPS))
    heights[:, 0, STRIP_CHART_STEPS - len(recent) :] = recent.T[:_MAX_STRIPS]
    levels = np.linspace(1.3, 0, 2 * STRIP_CHART_STEPS // len(heights))[:, None]
    is_filled = (levels <= heights).reshape(-1, STRIP_CHART_STEPS).repeat(2, axis=1)
    return np.array([ImageColor.getrgb(BACKGROUND), ImageColor.getrgb(FOREGROUND)], np.uint8)[
        is_filled.astype(int)
    ]
