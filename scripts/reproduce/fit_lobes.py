"""Teach the network in exams/anatomy the shape and the lobes of an average brain.

    python -m scripts.reproduce.fit_lobes ATLAS

ATLAS holds SRI24's tissues.nii.gz and lpba40.nii.gz. It takes under a minute on one core.
"""

from __future__ import annotations

import json
from pathlib import Path

import fire
import nibabel as nib
import numpy as np
import torch
from nibabel.affines import apply_affine
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import Delaunay
from torch import nn

from brainbundles.core.types import Floats, Integers
from brainbundles.exams.anatomy.model import DEPTH_MM, LOBES, WEIGHTS, depth_at, lobes_at, network_input

# LPBA40's numbers. The cingulate gyrus runs through two lobes, so it takes the nearest.
GYRI = {
    "frontal": range(21, 35),
    "parietal": range(41, 51),
    "temporal": (*range(81, 89), 91, 92, 165, 166),
    "occipital": (*range(61, 69), 89, 90),
    "insula": (101, 102),
    "deep": range(161, 165),
    "cerebellum": (181,),
    "brainstem": (182,),
}
THALAMUS_MM = (22, -18, 8), (22, -18, -2), (10, -14, 16)  # its back corners, from the brain's centre
WIDTH, STEPS, BATCH = 48, 8000, 1024
CREDIT = "Learnt from SRI24 (Rohlfing et al. 2010) and its LPBA40 labels (Shattuck et al. 2008). CC BY-SA 3.0."


def read_atlas(folder: Path) -> tuple[NDArray[np.bool_], NDArray[np.uint8], NDArray[np.float64]]:
    """Return the brain, the number from 1 in `LOBES` of each voxel that LPBA40 labels, and their affine to RAS."""
    tissues, gyri = (
        nib.as_closest_canonical(nib.funcs.squeeze_image(nib.Nifti1Image.from_filename(folder / f"{name}.nii.gz")))
        for name in ("tissues", "lpba40")
    )
    table = np.zeros(256, np.uint8)
    for lobe, numbers in GYRI.items():
        table[list(numbers)] = LOBES.index(lobe) + 1
    brain, lobes, affine = np.asarray(tissues.dataobj) > 0, table[np.asarray(gyri.dataobj, int)], tissues.affine.copy()
    centre = [np.argwhere(lobes)[:, 0].mean(), *np.argwhere(brain).mean(0)[1:]]
    affine[:3, 3] -= apply_affine(affine, centre)
    return brain, lobes, affine


def examples(folder: Path) -> tuple[Floats, Floats, Integers]:
    """Return points in and around the brain, their depths and their lobes."""
    brain, lobes, affine = read_atlas(folder)
    brain, lobes = np.pad(brain, 20)[::2, ::2, ::2], np.pad(lobes, 20)[::2, ::2, ::2].copy()
    points = apply_affine(affine, np.moveaxis(np.indices(brain.shape), 0, -1) * 2 - 20)
    depth = np.where(brain, ndimage.distance_transform_edt(brain, 2) - 1, 1 - ndimage.distance_transform_edt(~brain, 2))
    # LPBA40 leaves out the thalamus and the internal capsule, which lie between the nuclei that it has.
    deep, mirror = LOBES.index("deep") + 1, np.array([-1, 1, 1])
    hull = Delaunay(np.vstack([points[lobes == deep], THALAMUS_MM, THALAMUS_MM * mirror]))
    unlabelled = brain & (lobes == 0)
    lobes[unlabelled] = deep * (hull.find_simplex(points[unlabelled]) >= 0)
    known = (lobes > 0) & (lobes != deep)
    nearest = lobes[tuple(ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True))]
    near = depth > -35
    return points[near], depth[near], np.where(lobes > 0, lobes, nearest)[near] - 1


def main(atlas: str) -> None:
    torch.manual_seed(0)
    points, depth, lobes = examples(Path(atlas))
    inputs, depths = torch.from_numpy(network_input(points)), torch.tensor(depth / DEPTH_MM, dtype=torch.float32)
    classes = torch.tensor(lobes, dtype=torch.long)
    chances = torch.tensor(np.where(depth > -6, 1.0, 0.1) + (np.abs(depth) < 4))
    layers = [nn.Linear(3, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 1 + len(LOBES))]
    network = nn.Sequential(*(part for layer in layers[:-1] for part in (layer, nn.Tanh())), layers[-1])
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=STEPS)
    for batch in torch.multinomial(chances, STEPS * BATCH, replacement=True).view(STEPS, BATCH):
        output = network(inputs[batch])
        loss = nn.functional.smooth_l1_loss(output[:, 0], depths[batch], beta=0.2)
        optimiser.zero_grad()
        (2 * loss + nn.functional.cross_entropy(output[:, 1:], classes[batch])).backward()
        optimiser.step()
        schedule.step()
    stored = [[each.detach().double().numpy().T.round(4).tolist() for each in layer.parameters()] for layer in layers]
    WEIGHTS.write_text(json.dumps({"credit": CREDIT, "layers": stored}, separators=(",", ":")) + "\n")
    inside, surface = depth > 0, np.abs(depth) < 2
    print(f"Lobes agree in {np.mean(lobes_at(points[inside]) == lobes[inside]):.1%} of the brain.")
    print(f"The surface is off by {np.abs(depth_at(points[surface])[0] - depth[surface]).mean():.1f} mm on average.")


if __name__ == "__main__":
    fire.Fire(main)
