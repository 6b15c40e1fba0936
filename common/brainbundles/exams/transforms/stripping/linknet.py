"""A 3D LinkNet (Chaurasia and Culurciello 2017) with instance norms, as an OpenVINO graph.

It is built from OpenVINO's own operations. That takes less time than reading a cache, and unlike an export from PyTorch
it is safe while another thread trains or predicts.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from brainbundles.engines.runtimes.library import import_openvino
from brainbundles.exams.transforms.stripping.archive import Weights

if TYPE_CHECKING:
    from openvino import Model, Node

LEVELS = 4


class _Layers:
    def __init__(self, weights: Weights) -> None:
        self.weights, self.ops = weights, import_openvino().opset13

    def convolved(self, x: Node, kernel: NDArray[np.float32], stride: int = 1) -> Node:
        padding = [kernel.shape[-1] // 2] * 3
        return self.ops.convolution(x, kernel, [stride] * 3, padding, padding, [1] * 3)

    def normed(self, x: Node) -> Node:
        """This removes any bias of the layer before."""
        return self.ops.mvn(x, np.array([2, 3, 4]), True, 1e-5, "inside_sqrt")

    def layer(self, x: Node, name: str, stride: int = 1) -> Node:
        return self.normed(self.convolved(x, self.weights[f"{name}.weight"], stride))

    def stem(self, x: Node, name: str) -> Node:
        """A 7x7x7 convolution of stride 2. Blocks of 2x2x2 voxels become channels, since one channel is slow."""
        kernel = np.pad(self.weights[f"{name}.weight"][:, 0], [(0, 0), *[(1, 0)] * 3]).reshape(-1, *(4, 2) * 3)
        kernel = kernel.transpose(0, 2, 4, 6, 1, 3, 5).reshape(-1, 8, 4, 4, 4)
        x = self.ops.space_to_depth(x, "blocks_first", 2)
        return self.normed(self.ops.convolution(x, kernel, [1] * 3, [2] * 3, [1] * 3, [1] * 3))

    def widened(self, x: Node, name: str, stride: int) -> Node:
        ones = [1] * 3
        x = self.ops.convolution_backprop_data(
            x, self.weights[f"{name}.weight"], [stride] * 3, None, ones, ones, ones, None, [stride - 1] * 3
        )
        return self.ops.relu(self.normed(x))

    def residual(self, x: Node, name: str, stride: int) -> Node:
        inner = self.layer(self.ops.relu(self.layer(x, f"{name}.double_conv.0", stride)), f"{name}.double_conv.3")
        return self.ops.relu(inner + (x if stride == 1 else self.layer(x, f"{name}.downsample.0", stride)))

    def decoded(self, x: Node, name: str, stride: int) -> Node:
        x = self.widened(self.ops.relu(self.layer(x, f"{name}.conv1.0")), f"{name}.tp_conv.0", stride)
        return self.ops.relu(self.layer(x, f"{name}.conv2.0"))


def linknet(weights: Weights, shape: tuple[int, ...]) -> Model:
    """Return a model from a volume of `shape`, in multiples of 32, to the second class's log odds at half that size.

    The last layer would split each voxel in eight. Their mean is taken, which saves the largest arrays.
    """
    layers = _Layers(weights)
    ops, strides = layers.ops, [1] + [2] * (LEVELS - 1)
    volume = ops.parameter([1, 1, *shape], np.float32)
    x = ops.max_pool(layers.stem(volume, "init.0"), [2] * 3, [1] * 3, [1] * 3, [1] * 3, [3] * 3).output(0)
    x, skips = ops.relu(x), []
    for level, stride in enumerate(strides):
        skips.append(x)
        x = layers.residual(layers.residual(x, f"down{level}.block1", stride), f"down{level}.block2", 1)
    for level, stride in enumerate(reversed(strides)):
        x = layers.decoded(x, f"up{level}", stride) + skips.pop()
    x = ops.relu(layers.layer(layers.widened(x, "tp_conv1.0", 2), "conv.0"))
    kernel, bias = np.diff(weights["tp_conv2.weight"].mean((2, 3, 4))), np.diff(weights["tp_conv2.bias"])
    odds = layers.convolved(x, kernel.reshape(1, -1, 1, 1, 1)) + ops.constant(bias)
    return import_openvino().Model([odds], [volume])
