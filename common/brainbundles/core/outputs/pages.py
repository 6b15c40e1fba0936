"""Self-contained HTML pages, in which users' text stays text."""

from __future__ import annotations

import base64
import functools
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from brainbundles.core.digests import PACKAGE
from brainbundles.core.files import write_bytes
from brainbundles.core.progress import NOTICE


def data_url(picture: Image.Image) -> str:
    picture.save(content := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


@functools.cache
def _templates() -> Environment:
    loader = FileSystemLoader([Path(__file__).parent, PACKAGE])
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def write_page(path: Path, template: str, **content: Any) -> None:
    """`template` is a path below the package."""
    page = _templates().get_template(template).render(notice=NOTICE, **content)
    write_bytes(path, page.encode(errors="backslashreplace"))
