"""What any image processor of Transformers does, found by running it on test pictures."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from .._core.framing import Framing, Sides
from .._core.messages import InputError, needs
from .._pytorch.modules import first_line
from .families import OTHERWISE
from .libraries import EXTRA
from .processor import Processor

_SHAPES = (300, 410), (370, 280)
_MOST_MARGIN = 1.5  # The resized side over the cropped one.
_CLOSE = 1.0  # The mean error of a pixel, in 255ths.


def processor(folder: Path, name: str, channels: int) -> Processor:
    transformers = needs("transformers", EXTRA)
    try:
        theirs = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)

        def run(image: Image.Image) -> np.ndarray:
            (found,) = theirs(image, return_tensors="pt")["pixel_values"]
            return found.permute(1, 2, 0).double().numpy()

        mean, deviation, flipped = _colours(run, channels)
        pictures = [_picture(shape, channels) for shape in _SHAPES]
        seen = [run(each)[..., :: -1 if flipped else 1] * deviation + mean for each in pictures]
    except Exception as error:
        raise InputError(
            f"The processor of {name} does not turn an image into one of pixels "
            f"({first_line(error)}). {OTHERWISE}"
        ) from None
    colours = (*mean.tolist(),), (*deviation.tolist(),)
    sides = [each.shape[:2] for each in seen]
    if sides[0] != sides[1]:
        return Processor(*colours, unbatched=sides != [*_SHAPES], flipped=flipped)
    for framing in _framings(sides[0], int(theirs.resample)):
        ours = (np.atleast_3d(np.asarray(framing.apply(each))) for each in pictures)
        if all(np.abs(a - 255 * b).mean() < _CLOSE for a, b in zip(ours, seen, strict=True)):
            return Processor(*colours, framing, flipped=flipped)
    raise InputError(
        f"The processor of {name} does more than resize, crop the centre and normalise. {OTHERWISE}"
    )


def _colours(
    run: Callable[[Image.Image], np.ndarray], channels: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The mean and deviation of each of our channels, and whether it reverses their order."""

    def centre(colour: tuple[int, ...]) -> np.ndarray:
        found = run(Image.new("L" if channels == 1 else "RGB", _SHAPES[0], colour))
        return found[found.shape[0] // 2, found.shape[1] // 2]

    black, white = centre((0,) * channels), centre((255,) * channels)
    red = centre((255, 0, 0)[:channels])
    flipped = bool(np.abs(red - black).argmax())
    order = slice(None, None, -1 if flipped else 1)
    deviation = 1 / (white - black)[order]
    return -black[order] * deviation, deviation, flipped


def _picture(shape: Sides, channels: int) -> Image.Image:
    """Smooth enough that libraries resize it alike, and busy enough to show a pixel's shift."""
    coarse = np.random.default_rng(0).integers(32, 224, (shape[0] // 12, shape[1] // 12, channels))
    return Image.fromarray(np.uint8(coarse).squeeze()).resize(shape[::-1], Image.Resampling.BICUBIC)


def _framings(sides: Sides, resample: int) -> Iterator[Framing]:
    yield Framing(sides, sides, resample)
    yield Framing(None, sides, resample)
    for side in range(min(sides), int(_MOST_MARGIN * max(sides)) + 1):
        yield Framing(side, sides, resample)
        yield Framing((side, side), sides, resample)
