"""The speed baseline for slices: MONAI's ResNet-18 at 224x224 in float32, from MONAI's own parts.

    python scripts/benchmarks/stock_classifier.py FOLDER OUTPUT_DIR

The weights are untrained, since they do not affect the time.
"""

from __future__ import annotations

import sys
from pathlib import Path

import torch
from monai.data import CSVSaver, DataLoader, Dataset
from monai.networks.nets import resnet18
from monai.transforms import Compose, LoadImage, Resize, ScaleIntensity


@torch.no_grad()
def main(folder: Path, output_dir: str) -> None:
    # Without the stride, MONAI's default stem would make it four times the work of the usual ResNet-18.
    network = resnet18(spatial_dims=2, n_input_channels=3, num_classes=4, conv1_t_stride=2).eval()
    network.to(device := "cuda" if torch.cuda.is_available() else "cpu")
    load = LoadImage(reader="PILReader", converter=lambda image: image.convert("RGB"), ensure_channel_first=True)
    dataset = Dataset(sorted(map(str, folder.iterdir())), Compose([load, Resize((224, 224)), ScaleIntensity()]))
    saver = CSVSaver(output_dir)
    for batch in DataLoader(
        dataset, batch_size=32, collate_fn=lambda items: torch.stack([each.as_tensor() for each in items])
    ):
        saver.save_batch(network(batch.to(device)).softmax(1))
    saver.finalize()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
