"""Self-contained HTML pages, in which users' text stays text."""

from __future__ import annotations

import base64
import functools
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from numpy.typing import NDArray
from PIL import Image

from brainbundles.files import write_bytes
from brainbundles.progress import NOTICE

THUMBNAIL = 224


def grey_picture(pixels: NDArray[Any]) -> Image.Image:
    from brainbundles.data.framing import eight_bit  # with OpenCV, which an exam's page does without

    return Image.fromarray(eight_bit(pixels))


def inline(picture: Image.Image) -> str:
    """Return a thumbnail as a data URL."""
    small = picture.copy()
    small.thumbnail((THUMBNAIL, THUMBNAIL))
    return data_url(small)


def data_url(picture: Image.Image) -> str:
    picture.save(content := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


@functools.cache
def _templates() -> Environment:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def write_page(path: Path, template: str, **content: Any) -> None:
    page = _templates().get_template(template).render(notice=NOTICE, **content)
    write_bytes(path, page.encode(errors="backslashreplace"))
