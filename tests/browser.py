"""Opens a page in headless Chromium."""

import os
import shutil
import subprocess
import tempfile
from html.parser import HTMLParser

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
QUIET = [f"--disable-{part}" for part in ("gpu", "quic", "background-networking", "component-update", "sync")]


class Page(HTMLParser):
    """The tags and the text of the document as Chromium built it. It also leaves a `screenshot`."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.screenshot = [], "", path.with_suffix(".png")
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
            options = [*QUIET, *as_root, "--no-first-run", f"--user-data-dir={profile}", "--window-size=1100,1800"]
            command = [CHROMIUM, "--headless", *options, f"--screenshot={self.screenshot}", "--dump-dom", path.as_uri()]
            self.feed(subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def count(self, name):
        return sum(tag == name for tag, _ in self.tags)

    @property
    def self_contained(self):
        links = [value for _, attrs in self.tags for name, value in attrs.items() if name in ("src", "href")]
        return all(link.startswith("data:image/") for link in links) and not self.count("script")
