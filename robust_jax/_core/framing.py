"""How a published model's own processor resizes and crops a photograph."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from PIL import Image

Sides = tuple[int, int]  # Height and width.


class Framing(NamedTuple):
    """A tuple, so that a module can hash it and JSON can hold it.

    Attributes:
        resize: The new shorter side, or both new sides. None leaves the size as it is.
        sides: Those of the central crop that follows.
        resample: Pillow's number for the filter.
        timm: Whether to follow timm where it differs from Transformers: it rounds the crop's
            corner to the nearest even pixel, and ignores transparency.
    """

    resize: int | Sides | None
    sides: Sides
    resample: int = Image.Resampling.BILINEAR.value
    timm: bool = False

    @classmethod
    def of(cls, stored: Collection) -> "Framing":
        return cls(*(tuple(each) if isinstance(each, list) else each for each in stored))  # type: ignore[arg-type]

    def at(self, side: int) -> "Framing":
        """The same view of a photograph, on a square of another size."""
        if self.sides == (side, side):
            return self
        if isinstance(self.resize, tuple):
            height, width = (a * side // b for a, b in zip(self.resize, self.sides, strict=True))
            return self._replace(resize=(height, width), sides=(side, side))
        resize = side * self.resize // min(self.sides) if self.resize else side
        return self._replace(resize=resize, sides=(side, side))

    def enlarges(self, sizes: Collection[Sides]) -> bool:
        """Whether images of these sizes are better left to the model, which resizes them inside.

        The attacker then moves the user's own pixels.
        """
        first = next(iter(sizes))
        smaller = first[0] <= self.sides[0] and first[1] <= self.sides[1] and first != self.sides
        return len(sizes) == 1 and smaller

    def _resized(self, height: int, width: int) -> Sides:
        if not isinstance(self.resize, int):
            return self.resize or (height, width)
        longer = int(self.resize * max(height, width) / min(height, width))
        return (self.resize, longer) if height <= width else (longer, self.resize)

    def _corner(self, length: int, axis: int) -> int:
        spare = (length - self.sides[axis]) / 2
        return round(spare) if self.timm and spare > 0 else int(spare)

    def apply(self, image: Image.Image) -> Image.Image:
        height, width = self._resized(image.height, image.width)
        top, left = self._corner(height, 0), self._corner(width, 1)
        box = left, top, left + self.sides[1], top + self.sides[0]
        return image.resize((width, height), self.resample).crop(box)

    def matrices(self, height: int, width: int) -> list[np.ndarray]:
        """The same as a linear map of the rows, and one of the columns, each (new, old)."""
        found = []
        lengths = zip((height, width), self._resized(height, width), strict=True)
        for axis, (old, new) in enumerate(lengths):
            identity, top = Image.fromarray(np.eye(old, dtype=np.float32)), self._corner(new, axis)
            box = 0, top, old, top + self.sides[axis]
            found.append(np.asarray(identity.resize((old, new), self.resample).crop(box)))
        return found
