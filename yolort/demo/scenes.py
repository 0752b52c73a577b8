"""Generated images of shapes, with generated labels, for `yolort demo`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageDraw

from yolort.common.files import write_text
from yolort.images import write_image

SIZE = 320, 240
_SUPERSAMPLING = 4
_TURN = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_OUTLINES = {
    "disc": np.column_stack([np.cos(_TURN), np.sin(_TURN)]),
    "square": np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * 0.85,
    "triangle": np.array([(0, -1), (1.1, 0.9), (-1.1, 0.9)]),
}
NAMES = tuple(_OUTLINES)
Scene: TypeAlias = tuple[np.ndarray, list[tuple[int, np.ndarray]]]  # RGB, and each object's class and outline


@dataclass(frozen=True)
class Shape:
    class_id: int
    centre: np.ndarray
    radius: float
    angle: float
    colour: tuple[int, ...]

    def outline(self, offset: np.ndarray | float = 0.0) -> np.ndarray:
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        return (
            _OUTLINES[NAMES[self.class_id]] @ np.array([(cos, sin), (-sin, cos)]) * self.radius + self.centre + offset
        )


def background(random: np.random.Generator) -> np.ndarray:
    clouds = Image.fromarray(random.integers(10, 110, (4, 5, 3), np.uint8)).resize(SIZE, Image.Resampling.BICUBIC)
    for _ in range(4):
        ends = (random.random((2, 2)) * SIZE).astype(int).ravel().tolist()
        ImageDraw.Draw(clouds).line(ends, tuple(random.integers(60, 200, 3).tolist()))
    rgb = np.asarray(clouds)
    return (rgb + random.normal(0, 4, rgb.shape)).clip(0, 255).astype(np.uint8)


def place_shapes(random: np.random.Generator, count: int) -> list[Shape]:
    """Up to `count` shapes that do not touch. Colour says nothing about the class."""
    shapes: list[Shape] = []
    for _ in range(10 * count):
        radius = random.uniform(20, 44)
        centre = random.uniform(1.4 * radius, np.subtract(SIZE, 1.4 * radius))
        if len(shapes) < count and all(np.hypot(*centre - s.centre) > 1.3 * (radius + s.radius) for s in shapes):
            colour = tuple(
                random.permutation([240, int(random.integers(60, 240)), int(random.integers(60, 240))]).tolist()
            )
            shapes.append(Shape(int(random.integers(len(NAMES))), centre, radius, random.uniform(-0.25, 0.25), colour))
    return shapes


def paint(rgb: np.ndarray, shape: Shape, outline: np.ndarray) -> None:
    """Fill `outline` in place. Its mask is drawn enlarged and then reduced, which smooths the edge."""
    corner = np.floor(outline.min(0)).astype(int)
    mask = Image.new("L", ((np.ceil(outline.max(0)).astype(int) - corner) * _SUPERSAMPLING).tolist())
    ImageDraw.Draw(mask).polygon(((outline - corner) * _SUPERSAMPLING).ravel().tolist(), 255)
    image = Image.fromarray(rgb)
    image.paste(shape.colour, tuple(corner.tolist()), mask.reduce(_SUPERSAMPLING))
    rgb[:] = image


def scene(random: np.random.Generator) -> Scene:
    rgb, shapes = background(random), place_shapes(random, int(random.integers(2, 7)))
    for shape in shapes:
        paint(rgb, shape, shape.outline())
    return rgb, [(shape.class_id, shape.outline()) for shape in shapes]


def write_dataset(
    folder: Path,
    counts: dict[str, int],
    seed: int = 0,
    names: Sequence[str] = NAMES,
    draw: Callable[[np.random.Generator], Scene] = scene,
) -> Path:
    """Write so many images for each split, in YOLO's layout. Returns the path of the data.yaml."""
    random = np.random.default_rng(seed)
    for split, count in counts.items():
        for index in range(count):
            (rgb, objects), lines = draw(random), []
            for class_id, outline in objects:
                low, high = outline.min(0) / SIZE, outline.max(0) / SIZE
                lines.append("{} {:.5f} {:.5f} {:.5f} {:.5f}\n".format(class_id, *(low + high) / 2, *high - low))
            write_image(folder / "images" / split / f"{index:04}.jpg", rgb)
            write_text(folder / "labels" / split / f"{index:04}.txt", "".join(lines))
    splits = "".join(f"{split}: images/{split}\n" for split in counts)
    write_text(folder / "data.yaml", f"{splits}names: [{', '.join(names)}]\n")
    return folder / "data.yaml"


def video_frames(count: int, seed: int = 1) -> Iterator[np.ndarray]:
    """RGB frames of shapes that circle their places."""
    random = np.random.default_rng(seed)
    backdrop, shapes = background(random), place_shapes(random, 5)
    for turn in np.linspace(0, 4 * np.pi, count):
        rgb = backdrop.copy()
        for phase, shape in enumerate(shapes):
            paint(rgb, shape, shape.outline(np.array([np.cos(turn + phase), np.sin(turn + phase)]) * shape.radius / 3))
        yield rgb
