"""Self-contained HTML pages, in which users' text stays text."""

from __future__ import annotations

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray
from PIL import Image

from brainbundles.data.framing import eight_bit
from brainbundles.files import write_bytes
from brainbundles.progress import NOTICE

THUMBNAIL = 224


def grey_picture(pixels: NDArray[Any]) -> Image.Image:
    return Image.fromarray(eight_bit(pixels))


def inline(picture: Image.Image) -> str:
    """Return a thumbnail as a data URL."""
    small, content = picture.copy(), io.BytesIO()
    small.thumbnail((THUMBNAIL, THUMBNAIL))
    small.save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def write_page(path: Path, template: str, **content: Any) -> None:
    templates = Environment(
        loader=PackageLoader("brainbundles.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template(template).render(notice=NOTICE, **content)
    write_bytes(path, page.encode(errors="backslashreplace"))
