"""Write a command's figures and animations to files."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from ocrl.commands.results import Result
from ocrl.plots import Animation, styled


@styled
def draw(result: Result, draft: Path, suffix: str) -> None:
    for name, picture in result.figures() if result.figures else ():
        still = isinstance(picture, Figure)
        path = draft / f"{name}.{suffix if still else 'gif'}"
        try:
            if still:
                picture.savefig(path, dpi=110)
            else:
                write_gif(picture, path)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        plt.close(picture if still else picture.figure)


def write_gif(animation: Animation, path: Path) -> None:
    """Unlike Matplotlib's own `save`, this draws only what moves, and chooses the colours once."""
    figure = animation.figure
    figure.set_dpi(70)
    canvas = FigureCanvasAgg(figure)
    for artist in animation.show(animation.frames[0]):
        artist.set_animated(True)  # so it is left out of the background
    images: list[Image.Image] = []
    for frame in animation.frames:
        moving = animation.show(frame)
        if figure.stale:  # at first, and when a caption changes
            canvas.draw()
            background = canvas.copy_from_bbox(figure.bbox)
        canvas.restore_region(background)
        for artist in moving:
            figure.draw_artist(artist)
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        colours = images[0] if images else image.quantize(128, Image.Quantize.FASTOCTREE)
        images.append(image.quantize(palette=colours, dither=Image.Dither.NONE))
    first, *rest = images
    duration = animation.milliseconds
    first.save(path, save_all=True, append_images=rest, duration=duration, loop=0, optimize=False)
