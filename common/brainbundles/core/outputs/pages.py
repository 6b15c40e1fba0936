"""Self-contained HTML pages, in which users' text stays text."""

from __future__ import annotations

import base64
import functools
import hashlib
import io
import os
import re
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from brainbundles.core.digests import PACKAGE
from brainbundles.core.files import write_bytes
from brainbundles.core.progress import NOTICE


def data_url(picture: Image.Image, quality: int = 85) -> str:
    picture.save(content := io.BytesIO(), "JPEG", quality=quality)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def _link(path: str) -> str:
    """Spell a path below a page's folder as a URL."""
    return quote(os.fsencode(path))


def _briefly(message: str, *sources: str | Path) -> str:
    """Leave out the paths of the cases that a page is about. They are long, and say where the user keeps the scans."""
    for source in sources:
        message = re.sub(rf"{re.escape(str(source))}(?:: (.)|[/\\])", lambda found: (found[1] or "").upper(), message)
    return message


def _script_hash(script: str) -> str:
    """Name the one script that a page's security policy lets run."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"


@functools.cache
def _templates() -> Environment:
    loader = FileSystemLoader([Path(__file__).parent, PACKAGE])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {"briefly": _briefly, "link": _link, "script_hash": _script_hash}
    return pages


def write_page(path: Path, template: str, **content: object) -> None:
    """`template` is a path below the package."""
    page = _templates().get_template(template).render(notice=NOTICE, **content)
    write_bytes(path, page.encode(errors="backslashreplace"))
