"""Whether a NIfTI header contradicts itself."""

from __future__ import annotations

import numpy as np
from nibabel import aff2axcodes
from nibabel.affines import voxel_sizes

from brainbundles.exams.grid import Grid

SIZE_TOLERANCE = 0.02


def contradiction(grid: Grid) -> str | None:
    """Say how the sform and the qform differ in size or sides. A mere motion is what registration tools leave."""
    if grid.header is None or not (grid.header["sform_code"] and grid.header["qform_code"]):
        return None
    try:
        forms = grid.header.get_sform(), grid.header.get_qform()
    except ValueError:  # a quaternion that is no rotation says nothing
        return None
    sizes = [voxel_sizes(form) for form in forms]
    if not np.allclose(sizes[0], sizes[1], rtol=SIZE_TOLERANCE):
        first, second = ("x".join(f"{side:.3g}" for side in each) for each in sizes)
        return f"its sform gives voxels of {first}, and its qform of {second}"
    if ((forms[0][:3, :3] * forms[1][:3, :3]).sum(0) < 0.5 * sizes[0] * sizes[1]).any():  # turned by over 60 degrees
        first, second = ("".join(aff2axcodes(form)) for form in forms)
        return f"its sform gives the axes {first}, and its qform {second}"
    return None
