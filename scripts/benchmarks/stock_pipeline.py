"""The speed baseline: the inference steps of MONAI's `brats_mri_segmentation` bundle, from MONAI's own parts.

    python scripts/benchmarks/stock_pipeline.py EXAMS_JSON OUTPUT_DIR

EXAMS_JSON lists each exam's four files. The weights are untrained, since they do not affect the time. The masks are
therefore kept empty, which is the quickest kind to write.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import torch
from monai.inferers import SlidingWindowInferer
from monai.networks.nets import SegResNet
from monai.transforms import Compose, LoadImage, NormalizeIntensity, SaveImage


@torch.no_grad()
def main(exams: list[list[str]], output_dir: str) -> None:
    network = SegResNet(blocks_down=(1, 2, 2, 4), blocks_up=(1, 1, 1), init_filters=16, in_channels=4, out_channels=3)
    network.eval().get_parameter("conv_final.2.conv.bias").fill_(-100)
    network.to(device := "cuda" if torch.cuda.is_available() else "cpu")
    prepare = Compose([LoadImage(), NormalizeIntensity(nonzero=True, channel_wise=True)], map_items=False)
    inferer = SlidingWindowInferer(roi_size=(240, 240, 160), overlap=0.5)
    save = SaveImage(output_dir, output_dtype="uint8", print_log=False)
    for files in exams:
        image = prepare(files)
        with torch.autocast(device, enabled=device == "cuda"):  # the bundle's `amp`
            core, whole, enhancing = torch.as_tensor(inferer(image[None].to(device), network))[0].sigmoid() > 0.5
        save(torch.where(enhancing, 4, torch.where(core, 1, torch.where(whole, 2, 0)))[None], image.meta)


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2])
