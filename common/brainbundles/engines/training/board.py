"""TensorBoard's event files, written whole."""

from __future__ import annotations

import io
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from brainbundles.core.files import write_bytes
from brainbundles.core.types import Voxels


class Board:
    """Collects points and pictures, and saves them as one file for each epoch.

    `SummaryWriter` appends from a thread, so a killed run would leave half an epoch, and a full disk a traceback.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.events: list[Event] = []

    def scalar(self, tag: str, value: float, step: int) -> None:
        self._add(summary.scalar(tag, value), step)

    def picture(self, tag: str, pixels: Voxels, step: int) -> None:
        self._add(summary.image(tag, pixels, dataformats="HWC"), step)

    def _add(self, content: Summary, step: int) -> None:
        self.events.append(Event(wall_time=time.time(), step=step, summary=content))

    def save(self, epoch: int) -> None:
        content = io.BytesIO()
        for event in [Event(wall_time=time.time(), file_version="brain.Event:2"), *self.events]:
            RecordWriter(content).write(event.SerializeToString())
        write_bytes(self.folder / f"events.out.tfevents.{epoch:06d}", content.getvalue())
        self.events = []
