import gzip

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from scipy.spatial.transform import Rotation

from brainbundles import BundleError
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.volumes import read_volume, voxel_files, write_volume
from tests.support import AXIS_ORDERS, save


def oblique_affine(seed):
    random = np.random.default_rng(seed)
    matrix = Rotation.random(rng=random).as_matrix() * random.uniform(0.5, 4, 3) * random.choice([-1, 1], 3)
    return nib.affines.from_matvec(matrix, random.uniform(-100, 100, 3))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("seed", range(4))
def test_a_written_volume_lies_where_itk_finds_its_source(tmp_path, suffix, seed):
    array, affine = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6), oblique_affine(seed)
    volume = read_volume(save(tmp_path / f"in{suffix}", array, affine))
    np.testing.assert_array_equal(volume.array, array)
    np.testing.assert_allclose(volume.grid.affine, affine, atol=1e-4)
    write_volume(tmp_path / "out.nii.gz", volume.array, volume.grid)
    source, copy = SimpleITK.ReadImage(volume.path), SimpleITK.ReadImage(tmp_path / "out.nii.gz")
    corners = [image.TransformIndexToPhysicalPoint((3, 4, 5)) for image in (source, copy)]
    np.testing.assert_allclose(*corners, atol=1e-3)
    assert copy[3, 1, 2] == source[3, 1, 2] == array[3, 1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_all_48_axis_orders_have_one_standard_form(seed):
    image = nib.Nifti1Image(np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6), oblique_affine(seed))
    first = Grid(image.shape, image.affine)
    for order in AXIS_ORDERS:
        turned = image.as_reoriented(order)
        grid, array = Grid(turned.shape, turned.affine), np.asarray(turned.dataobj)
        assert grid.matches(first)
        np.testing.assert_array_equal(grid.to_standard(array), first.to_standard(image.dataobj))
        np.testing.assert_array_equal(grid.from_standard(grid.to_standard(array)), array)
    assert not first.matches(Grid(image.shape, image.affine + np.eye(4, k=3) * 0.5))


def test_header_scaling_and_units_apply_and_notes_are_not_copied(tmp_path):
    image = nib.Nifti1Image(np.ones((3, 3, 3, 1), np.int16), np.diag([0.002, 0.002, 0.002, 1]))
    image.header.set_xyzt_units("meter")
    image.header.set_slope_inter(2, 10)
    image.header["descrip"] = "Jane Doe"
    nib.save(image, tmp_path / "in.nii")
    volume = read_volume(tmp_path / "in.nii")
    np.testing.assert_array_equal(volume.array, np.full((3, 3, 3), 12))
    assert volume.grid.voxel_ml == pytest.approx(0.008)
    write_volume(tmp_path / "out.nii.gz", volume.array, volume.grid)
    np.testing.assert_array_equal(nib.load(tmp_path / "out.nii.gz").affine, nib.load(tmp_path / "in.nii").affine)
    assert b"Jane" not in gzip.decompress((tmp_path / "out.nii.gz").read_bytes())


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("codes", [(0, 0), (1, 0), (0, 2), (1, 4)])
@pytest.mark.parametrize("order", "<>")
def test_both_nifti_forms_and_byte_orders(tmp_path, kind, codes, order):
    array = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
    image = kind(array, None, kind.header_class(endianness=order), dtype=np.int16)
    image.set_qform(oblique_affine(0), codes[0])
    image.set_sform(oblique_affine(1), codes[1])
    nib.save(image, tmp_path / "in.nii.gz")
    volume = read_volume(tmp_path / "in.nii.gz")
    np.testing.assert_array_equal(volume.array, array)
    write_volume(tmp_path / "out.nii.gz", array, volume.grid)
    source, copy = (nib.load(tmp_path / name) for name in ("in.nii.gz", "out.nii.gz"))
    np.testing.assert_allclose(copy.affine, source.affine, atol=1e-4)
    np.testing.assert_allclose(copy.get_qform(), source.get_qform(), atol=1e-4)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd", ".mha"])
@pytest.mark.parametrize("kept", [0, 0.002, 0.5, 0.99])
def test_a_truncated_file_is_named_in_one_line(tmp_path, phantom, capfd, suffix, kept):
    path = save(tmp_path / f"t1{suffix}", phantom[0][0], phantom[1])
    content = path.read_bytes()
    capfd.readouterr()
    path.write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(BundleError, match=rf"t1{suffix}: truncated"):
        read_volume(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha"])
def test_a_flipped_bit_is_noticed(tmp_path, phantom, suffix):
    path = save(tmp_path / f"t1{suffix}", phantom[0][0], phantom[1])
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(BundleError, match="damaged"):
        read_volume(path)


def test_a_huge_volume_is_refused_from_its_header_alone(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "t1.nii").write_bytes(header.binaryblock + bytes(4))
    (tmp_path / "t1.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 2000 2000 2000\nendian: little\nencoding: raw\n\n"
    )
    for name in ("t1.nii", "t1.nrrd"):
        with pytest.raises(BundleError, match="2000x2000x2000 voxels is past the limit"):
            read_volume(tmp_path / name)


def test_nan_and_flat_images_are_refused(tmp_path):
    array = np.ones((3, 3, 3), np.float32)
    array[1, 1] = np.nan
    with pytest.raises(BundleError, match="3 voxels are NaN"):
        read_volume(save(tmp_path / "nan.nii", array, np.eye(4)))
    with pytest.raises(BundleError, match="not that of a volume"):
        read_volume(save(tmp_path / "flat.nii", array[:, :, :1], np.eye(4)))


@pytest.mark.parametrize("background", [0, -2.5])
def test_a_nan_background_is_a_blank_one(tmp_path, phantom, background):
    clean = np.where(phantom[0][0] > 0, phantom[0][0], background).astype(np.float32)
    marked = clean.copy()
    marked[clean == 0] = marked[0] = np.nan
    np.testing.assert_array_equal(read_volume(save(tmp_path / "t1.nii", marked, phantom[1])).array, clean)


@pytest.mark.parametrize("suffix", [".nhdr", ".mhd", ".hdr"])
def test_voxels_beside_their_header_are_read_only_where_that_is_allowed(tmp_path, suffix):
    array, affine = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6), oblique_affine(0)
    path = tmp_path / f"my t1{suffix}"
    SimpleITK.WriteImage(SimpleITK.ReadImage(save(tmp_path / "in/t1.nii", array, affine)), path, suffix != ".hdr")
    volume, (voxels,) = read_volume(path, detached=True), voxel_files(path)
    np.testing.assert_array_equal(volume.array, array)
    np.testing.assert_allclose(volume.grid.affine, affine, atol=1e-4)
    with pytest.raises(BundleError, match="lie in another file"):
        read_volume(path)
    voxels.write_bytes(voxels.read_bytes()[:100])
    with pytest.raises(BundleError, match="truncated"):
        read_volume(path, detached=True)
    voxels.unlink()
    with pytest.raises(BundleError, match="is not beside it"):
        read_volume(path, detached=True)


@pytest.mark.parametrize("pointer", ["../other.raw", "{}/other.raw", "below/other.raw", "LIST", "s%d.raw 1 2 1"])
def test_a_header_names_no_file_outside_its_folder(tmp_path, pointer):
    (tmp_path / "in/below").mkdir(parents=True)
    for folder in (tmp_path, tmp_path / "in/below"):
        (folder / "other.raw").write_bytes(bytes(8))
    headers = {
        "t1.nhdr": "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nencoding: raw\ndata file: ",
        "t1.mhd": "NDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\nElementDataFile = ",
    }
    for name, header in headers.items():
        (tmp_path / "in" / name).write_text(f"{header}{pointer.format(tmp_path)}\n")
        with pytest.raises(BundleError, match="outside its folder"):
            read_volume(tmp_path / "in" / name, detached=True)


def test_analyze_is_refused_since_it_has_no_left(tmp_path):
    nib.save(nib.AnalyzeImage(np.ones((3, 3, 3), np.int16), np.eye(4)), tmp_path / "t1.hdr")
    with pytest.raises(BundleError, match="does not say where left is"):
        read_volume(tmp_path / "t1.hdr", detached=True)
