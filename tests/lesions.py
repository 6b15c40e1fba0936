"""Exams whose masks are balls of known sizes."""

import functools

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from brainbundles.exams.phantoms import make_phantom
from tests.support import save_exam

phantom = functools.cache(make_phantom)


def motion(degrees=(0, 0, 0), shift=(0, 0, 0), scale=1.0):
    return from_matvec(Rotation.from_rotvec(degrees, degrees=True).as_matrix() * scale, shift)


def balls(grid, *lesions):
    """Each lesion is a centre in mm, a diameter and a label. Later ones are painted over earlier ones."""
    points = apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))
    labels = np.zeros(grid.shape, np.uint8)
    for centre, diameter, label in lesions:
        labels[np.linalg.norm(points - centre, axis=-1) <= diameter / 2] = label
    return labels


def save_visit(folder, *lesions, moved=None, spacing=2):
    """Write a phantom's T1c and FLAIR, with a mask of `lesions`."""
    images, _, grid = phantom(0, spacing)
    affine = grid.affine if moved is None else moved @ grid.affine
    arrays = images[1], images[3], balls(grid, *lesions)
    return save_exam(folder, arrays, affine, ("-t1c", "-t2f", "-seg"), ".nii", "scan")
