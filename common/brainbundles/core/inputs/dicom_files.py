"""Finds DICOM files in folders and zips. A zip is read in place, never unpacked."""

from __future__ import annotations

import functools
import gzip
import io
import logging
import struct
import zipfile
from pathlib import Path, PurePath, PureWindowsPath
from typing import IO, NamedTuple

from brainbundles.core.errors import BundleError
from brainbundles.core.inputs.tree import is_picture, volume_stem, walk

logger = logging.getLogger(__name__)
SUFFIXES = (".dcm", ".ima", ".dicom", ".dcm.gz")
MAX_ZIP_GB, MAX_MEMBER_GB, MAX_MEMBERS = 8, 1, 100_000
_OTHER_SUFFIXES = (".json", ".csv", ".tsv", ".txt", ".html", ".npy", ".npz", ".pt", ".h5", ".tar", ".gz", ".raw")


class DicomFile(NamedTuple):
    """A file on disk, or a `member` of a zip."""

    file: Path
    member: str = ""

    @property
    def path(self) -> Path:
        return self.file / self.member

    def open(self) -> IO[bytes]:
        # What is compressed is inflated whole, since seeking within it starts again from its beginning.
        stream = io.BytesIO(_zip(self.file).read(self.member)) if self.member else self.file.open("rb")
        if self.path.suffix.lower() != ".gz":
            return stream
        with stream, gzip.open(stream) as inflated:
            content = inflated.read(int(MAX_MEMBER_GB * 1e9))
            if inflated.read(1):
                raise BundleError(f"{self.path}: too large, past the limit of {MAX_MEMBER_GB} GB. Unpack it.")
        return io.BytesIO(content)


def _zip(path: Path) -> zipfile.ZipFile:
    return _open_zip(path, path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=4)
def _open_zip(path: Path, version: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def _may_be_dicom(path: Path) -> bool:
    other = volume_stem(path) or is_picture(path) or path.suffix.lower() in _OTHER_SUFFIXES
    return path.name.lower().endswith(SUFFIXES) or (not other and path.name.upper() != "DICOMDIR")


def _starts_with_tags(start: bytes) -> bool:
    """Whether a file without DICOM's preamble begins with three rising tags of the groups that come first."""
    offset, tags = 0, [(0, -1)]
    while len(tags) < 4 and offset + 12 <= len(start):
        group, element, kind, short, long = struct.unpack_from("<HH2sHI", start, offset)
        if group not in (2, 8) or (group, element) <= tags[-1]:
            return False
        tags.append((group, element))
        explicit = kind.isalpha() and kind.isupper()
        offset += 12 + long if kind == b"OB" else 8 + (short if explicit else int.from_bytes(kind, "little"))
    return len(tags) == 4


def _is_dicom(name: str, file: IO[bytes]) -> bool:
    with file:
        return (
            name.lower().endswith(SUFFIXES) or (start := file.read(512))[128:132] == b"DICM" or _starts_with_tags(start)
        )


def _members(path: Path) -> list[DicomFile]:
    archive = _zip(path)
    entries = [
        entry
        for entry in archive.infolist()
        if not entry.is_dir()
        and _may_be_dicom(name := Path(entry.filename))
        and name.name[:1] != "."
        and name.suffix.lower() != ".zip"
    ]
    for entry in archive.infolist() if entries else []:
        if (parts := PureWindowsPath(entry.filename)).anchor or ".." in parts.parts:
            raise BundleError(f"{path}: the path {entry.filename!r} leaves its folder. Export the zip again.")
    sizes = [entry.file_size / 1e9 for entry in entries]
    if len(sizes) > MAX_MEMBERS or sum(sizes) > MAX_ZIP_GB or max(sizes, default=0) > MAX_MEMBER_GB:
        raise BundleError(
            f"{path}: too large, past the limit of {MAX_MEMBERS:,} files, {MAX_MEMBER_GB} GB each and "
            f"{MAX_ZIP_GB} GB in all. Unpack it, and give the folder."
        )
    if any(entry.flag_bits & 1 for entry in entries):
        raise BundleError(f"{path}: needs a password. Unpack it, and give the folder.")
    return [DicomFile(path, each.filename) for each in entries if _is_dicom(each.filename, archive.open(each))]


def find_dicom(root: Path) -> tuple[list[DicomFile], dict[Path, str]]:
    """Return the DICOM files below `root`, and the reason for each zip that is refused."""
    found, refused = [], {}
    for path in (path for _, paths in walk(root, _may_be_dicom) for path in paths if path.is_file()):
        try:
            if path.suffix.lower() == ".zip":
                found += _members(path)
            elif path.name.lower().endswith(SUFFIXES) or _is_dicom(path.name, path.open("rb")):
                found.append(DicomFile(path))
        except PermissionError:
            logger.warning("%s: passed over, since you may not read it.", path)
        except BundleError as error:
            refused[path] = str(error)
        except Exception:  # zipfile raises errors of many kinds
            refused[path] = f"{path}: truncated, damaged or no zip. Download or export it again."
    return found, refused


def case_name(folder: PurePath, root: Path) -> str:
    """Name a case after its place below the input, with each zip counting as a folder."""
    parts = folder.relative_to(root).parts or (root.stem if root.is_file() else root.name,)
    return "/".join(part[:-4] if part.lower().endswith(".zip") else part for part in parts)
