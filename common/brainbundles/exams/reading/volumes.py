"""Reads NIfTI, NRRD and MHA volumes, and writes NIfTI."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import apply_read_scaling
from numpy.typing import NDArray

from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.core.inputs.tree import DETACHED_SUFFIXES, ITK_READERS
from brainbundles.core.types import Voxels
from brainbundles.exams.grid import MM_PER_UNIT, Grid

if TYPE_CHECKING:
    import SimpleITK

MAX_VOXELS = 512**3
MAX_CHANNELS = 8
CHUNK_BYTES = 2**19
# A header can name any file on the machine as its voxels.
_DATA_ELSEWHERE = re.compile(rb"^\s*data\s*file\s*:(?!=)|^(?!ElementDataFile=LOCAL$).*ElementDataFile", re.IGNORECASE)
GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
)
_DAMAGE: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    cast(type[Exception], isal_zlib.error),  # its stub calls the class an instance
    ImageFileError,
    HeaderDataError,
)


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels in the file's own type and order, shaped (i, j, k) or (i, j, k, channels)."""

    path: Path
    array: Voxels
    grid: Grid
    description: str = ""


def read_volume(path: Path, *, detached: bool = False) -> Volume:
    """Only with `detached` may the voxels lie in a second file, and then only beside a header that is made for that."""
    if path.suffix.lower() in DETACHED_SUFFIXES and not detached:
        raise BundleError(f"{path}: its voxels lie in another file. Save it as a single file.")
    try:
        volume = _read_itk(path) if path.suffix.lower() in ITK_READERS else _read_nifti(path)
    except (FileNotFoundError, PermissionError) as error:
        raise BundleError(f"{path}: cannot be opened. Check that it exists and that you may read it.") from error
    except _DAMAGE as error:
        raise BundleError(
            f"{path}: truncated, damaged or not what its suffix says. Download or export it again."
        ) from error
    return checked_voxels(volume)


def checked_voxels(volume: Volume) -> Volume:
    path = volume.path
    if volume.array.dtype.kind not in "iuf":
        raise BundleError(f"{path}: holds colour or complex voxels. Export the plain magnitude image.")
    if volume.array.dtype.kind != "f" or np.isfinite(volume.array).all():
        return volume
    blank = np.isnan(volume.array)
    if not blank[np.ix_(*[[0, -1]] * 3)].any() or blank.all() or np.isinf(volume.array).any():
        count = np.count_nonzero(~np.isfinite(volume.array))
        raise BundleError(f"{path}: {count} voxels are NaN or infinite. Set them to 0, or export the image again.")
    # NaN in a corner is how SPM and others mark the background. The image may have one of its own too.
    lowest = np.nanmin(volume.array)
    background = lowest if np.mean(volume.array == lowest) > 0.05 and lowest < 0 else 0
    return replace(volume, array=np.where(blank, volume.array.dtype.type(background), volume.array))


def checked_grid(
    path: Path, shape: tuple[int, ...], affine: NDArray[np.float64], header: nib.Nifti1Header | None = None
) -> Grid:
    size = "x".join(map(str, shape))
    if len(shape) < 3 or min(shape[:3]) < 2:
        raise BundleError(f"{path}: its size, {size}, is not that of a volume. Give the whole 3D scan.")
    if math.prod(shape[:3]) > MAX_VOXELS or math.prod(shape[3:]) > MAX_CHANNELS:
        raise BundleError(
            f"{path}: {size} voxels is past the limit of 512x512x512 in all, in at most {MAX_CHANNELS} channels. "
            "Crop or resample it."
        )
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise BundleError(f"{path}: its header gives no usable spacing and orientation. Export the image again.")
    return Grid(shape[:3], affine, header)


def _channels_last(array: Voxels) -> Voxels:
    array = array.reshape(*array.shape[:3], -1, order="A")
    return array[..., 0] if array.shape[3] == 1 else array


def nifti_grid(image: nib.Nifti1Pair, path: Path) -> Grid:
    affine = np.array(image.affine, np.float64)
    affine[:3] *= MM_PER_UNIT.get(int(image.header["xyzt_units"]) % 8, 1.0)
    return checked_grid(path, image.shape, affine, image.header)


def itk_grid(image: SimpleITK.Image | SimpleITK.ImageFileReader, components: int, path: Path) -> Grid:
    dims, affine = image.GetDimension(), np.eye(4)
    if dims >= 3:
        affine[:3, :3] = (np.reshape(image.GetDirection(), (dims, dims)) * image.GetSpacing())[:3, :3]
        affine[:3, 3] = image.GetOrigin()[:3]
        affine[:2] *= -1  # ITK's world is LPS
    return checked_grid(
        path, (*image.GetSize(), components) if components > 1 and dims >= 3 else image.GetSize(), affine
    )


def _read_nifti(path: Path) -> Volume:
    image = nib.load(path)
    if isinstance(image, nib.AnalyzeImage) and not isinstance(image, nib.Nifti1Pair):
        raise BundleError(
            f"{path}: in Analyze 7.5, which does not say where left is. Convert it to NIfTI, and check that."
        )
    if not isinstance(image, nib.Nifti1Pair):  # CIFTI shares the suffix
        raise ImageFileError
    grid = nifti_grid(image, path)
    stored = cast(ArrayProxy, image.dataobj)
    voxels = np.empty(math.prod(stored.shape), stored.dtype)
    # Inflating with ISA-L, straight into the array, is several times as fast as nibabel's own reading.
    file = _voxel_file(path) if path.suffix.lower() == ".hdr" else path
    with igzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
        stream.read(stored.offset)
        buffer = voxels.view(np.uint8)
        for start in range(0, len(buffer), CHUNK_BYTES):
            chunk = buffer[start : start + CHUNK_BYTES]
            if stream.readinto(chunk.data) < len(chunk):
                raise EOFError
        stream.read(1)  # reaching the end verifies the checksum
    array = apply_read_scaling(voxels.reshape(stored.shape, order="F"), stored.slope, stored.inter)
    return Volume(path, _channels_last(array), grid, image.header["descrip"].item().decode(errors="replace"))


def _read_itk(path: Path) -> Volume:
    import SimpleITK  # slow to import, and NIfTI does not need it

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(ITK_READERS[path.suffix.lower()])
    reader.SetFileName(str(path))
    with contextlib.ExitStack() as files:
        header = _header(path, file := files.enter_context(path.open("rb")))
        if path.suffix.lower() in DETACHED_SUFFIXES and any(map(_DATA_ELSEWHERE.search, header)):
            file = files.enter_context(_voxel_file(path).open("rb"))
        elif any(map(_DATA_ELSEWHERE.search, header)):
            raise BundleError(f"{path}: its voxels lie in another file. Save it as a single file.")
        reader.ReadImageInformation()
        grid = itk_grid(reader, components := reader.GetNumberOfComponents(), path)
        if b"CompressedData=True" in header:
            # ITK returns wrong voxels from a damaged stream, so its length and checksum are tested here.
            stream = isal_zlib.decompressobj()
            stream.decompress(file.read(), 8 * components * math.prod(reader.GetSize()) + 1)
            if not stream.eof:
                raise EOFError
    array = SimpleITK.GetArrayFromImage(reader.Execute()).T
    return Volume(path, _channels_last(np.moveaxis(array, 0, -1) if components > 1 else array), grid)


def _header(path: Path, file: BinaryIO) -> list[bytes]:
    """Read an NRRD or MetaImage file up to its voxels, and return the lines, the latter's as `key=value`."""
    if ITK_READERS[path.suffix.lower()] == "NrrdImageIO":
        end = rb"\n\r?\n|\Z" if path.suffix.lower() == ".nhdr" else rb"\n\r?\n"
        if (header := re.match(rb"(?s).*?(?:%b)" % end, file.read(2**20))) and len(header[0]) < 2**20:
            return header[0].splitlines()
        raise EOFError
    lines = []
    for line in itertools.islice(file, 10_000):
        lines.append(re.sub(rb"\s*=\s*", b"=", line.strip(), count=1))
        if b"ELEMENTDATAFILE" in b"".join(line.split()).upper():
            return lines
    raise EOFError


def _voxel_file(path: Path) -> Path:
    """Return the one file that a detached header names, which must lie in the header's own folder."""
    if path.suffix.lower() == ".hdr":
        names = [path.stem + (".IMG" if path.suffix.isupper() else ".img")]
    else:
        with path.open("rb") as file:
            pointers = [line for line in _header(path, file) if _DATA_ELSEWHERE.search(line)]
        found = (re.fullmatch(rb"\s*(?:data ?file: |ElementDataFile=)\s*(?:\./)?(.*?)\s*", line) for line in pointers)
        names = [os.fsdecode(each[1]) if each else "" for each in found]
    # A list or a pattern of names could lead anywhere too.
    if len(names) != 1 or not re.fullmatch(r"(?!LIST|\.+$)[^/\\:%\x00-\x1f]+", names[0]):
        raise BundleError(f"{path}: its voxels lie outside its folder, or in several files. Save it as a single file.")
    if not (voxels := path.with_name(names[0])).is_file():
        raise BundleError(f"{path}: {names[0]}, which holds its voxels, is not beside it. Copy that too.")
    return voxels


def voxel_files(path: Path) -> list[Path]:
    """Return the second file of a volume, if it has one. What is wrong with it is reported on reading."""
    with contextlib.suppress(BundleError, *_DAMAGE):
        return [_voxel_file(path)] if path.suffix.lower() in DETACHED_SUFFIXES else []
    return []


def nifti_image(array: Voxels, grid: Grid, description: str = "") -> nib.Nifti1Image:
    """Return an image on `grid`. Of the source's header only the geometry is kept."""
    image = nib.Nifti1Image(array, None)
    if grid.header is None:
        image.set_qform(grid.affine, code="scanner")
        image.set_sform(grid.affine, code="scanner")
        image.header.set_xyzt_units("mm")
    else:  # viewers differ in which of the two forms they trust, so both stay as they were
        for field in GEOMETRY_FIELDS:
            image.header[field] = grid.header[field]
        image.header["pixdim"][:4] = grid.header["pixdim"][:4]
        image.header["xyzt_units"] = int(grid.header["xyzt_units"]) % 8
    image.header["descrip"] = description
    return image


def write_image(path: Path, image: nib.Nifti1Image) -> None:
    write_bytes(path, igzip.compress(image.to_bytes(), compresslevel=1, mtime=0))


def write_volume(path: Path, array: Voxels, grid: Grid) -> None:
    write_image(path, nifti_image(array, grid))
