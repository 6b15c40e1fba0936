"""Time the slice commands, files in to files out, each in a new process. Run it on an idle machine.

python -m scripts.benchmarks.slices predict SLICES [--count 1000] [--repeats 3]   beside a stock ResNet-18
python -m scripts.benchmarks.slices audit SLICES [--times 10]                     as it is, and enlarged
python -m scripts.benchmarks.slices gabor                                         beside a filter call per angle
"""

from __future__ import annotations

import tempfile
import timeit
from dataclasses import replace
from pathlib import Path
from statistics import median

import cv2
import fire
import numpy as np

from brainbundles.core.threads import on_all_cores
from brainbundles.slices.phantoms import make_slice
from brainbundles.slices.reading.framing import eight_bit
from brainbundles.slices.reading.layouts import find_slices
from brainbundles.slices.transforms.texture import GaborMaxd
from scripts.benchmarks.timing import linked_slices, time_python
from scripts.configs.slice_recipes import RECIPES


def predict(slices: str, count: int = 1000, repeats: int = 3) -> None:
    found = find_slices(str(slices))
    with tempfile.TemporaryDirectory() as scratch:
        folder = linked_slices([replace(each, label=None) for each in found], Path(scratch, "in"), count)

        def measure(*arguments: object) -> tuple[float, float]:
            runs = (time_python([*arguments, tempfile.mkdtemp(dir=scratch)]) for _ in range(repeats))
            seconds, peaks = zip(*runs, strict=True)
            return median(seconds), max(peaks)

        stock, peak = measure(Path(__file__).with_name("stock_classifier.py"), folder)
        print(f"| Pipeline | {count:,} images | Peak memory | One image |\n|---|---|---|---|")
        print(f"| stock | {stock:.1f} s | {peak:.2f} GB | |", flush=True)
        for name in RECIPES:
            one, many = (
                ("-m", "brainbundles", "predict", each, "--bundle", name, "--output_dir")
                for each in (found[0].source, folder)
            )
            time_python([*one, Path(scratch, name)])  # compiles the model into the cache
            (single, _), (seconds, peak) = measure(*one), measure(*many)
            print(
                f"| `{name}` | {seconds:.1f} s ({stock / seconds:.1f}x) | {peak:.2f} GB | {single:.1f} s |", flush=True
            )


def audit(slices: str, times: int = 10) -> None:
    """The enlarged set adds copies that are each warped in their own way, so that most count as new pictures."""
    found = find_slices(str(slices))
    with tempfile.TemporaryDirectory() as scratch:
        (large := Path(scratch, "large")).mkdir()
        (large / "0").symlink_to(Path(str(slices)).resolve())

        def write_warped(index: int) -> None:
            random, pixels = np.random.default_rng(index), eight_bit(found[index].read().pixels)
            for copy in range(1, times):
                turn = cv2.getRotationMatrix2D(np.divide(pixels.shape[::-1], 2).tolist(), random.uniform(0, 360), 1)
                turn = turn + random.normal(0, 0.04, (2, 3))
                (path := large / str(copy) / found[index].file).parent.mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(path), cv2.warpAffine(pixels, turn, pixels.shape[::-1]))

        print("| Files | Time | Peak memory |\n|---|---|---|")
        for size, folder in ((1, slices), (times, large)):
            list(on_all_cores(write_warped, range(len(found) if size > 1 else 0)))
            seconds, peak = time_python(["-m", "brainbundles", "audit", folder, "-o", Path(scratch, str(size))])
            print(f"| {size * len(found):,} | {seconds:.0f} s | {peak:.2f} GB |", flush=True)


def gabor(size: int = 256) -> None:
    plane, transform = (make_slice("glioma", 0, size)[0] / 255).astype(np.float32), GaborMaxd()
    kernels = transform.kernels.astype(np.float32)

    def separately() -> object:
        return np.max([cv2.filter2D(plane, -1, kernel, borderType=cv2.BORDER_CONSTANT) for kernel in kernels], axis=0)

    theirs, ours = (
        min(timeit.repeat(each, number=1, repeat=20)) for each in (separately, lambda: transform.planes(plane))
    )
    print(
        f"180 calls of OpenCV's filter2D: {theirs * 1e3:.1f} ms. GaborMaxd: {ours * 1e3:.1f} ms ({theirs / ours:.0f}x)."
    )


if __name__ == "__main__":
    fire.Fire({"predict": predict, "audit": audit, "gabor": gabor})
