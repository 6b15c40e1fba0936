"""Training and prediction on a fake GPU, whose tensors refuse to mix with the CPU's, as a real one's do."""

import contextlib
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import brainbundles
from brainbundles.engines import hardware
from brainbundles.exams import evaluator
from brainbundles.exams.training import augment
from tests.support import SMALL, TINY, voxels

aten = torch.ops.aten
# The one device besides the CPU on which autograd runs without a driver.
GPU = torch.device("meta")
MAY_MIX = (aten.copy_.default, aten._foreach_copy_.default)
MAY_TAKE_INDICES = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)
BRIEF = {"epochs": 1, "steps_per_epoch": 2, "workers": 0, "device": "meta", "precision": "float32"}

pytestmark = pytest.mark.filterwarnings("ignore:.*meta parameter")


class Fake(torch.Tensor):
    """Says that it lies on the GPU. Unlike PyTorch's own fake tensors it has values, so whole commands run on it."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        fake = cls._make_wrapper_subclass(cls, values.shape, values.stride(), dtype=values.dtype, device=GPU)
        fake.values_on_cpu = values
        return fake

    def __reduce_ex__(self, protocol):
        return self.values_on_cpu.__reduce_ex__(protocol)

    def __repr__(self):
        return f"Fake({list(self.shape)})"

    def tolist(self):
        return self.values_on_cpu.tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        fakes = {id(each.values_on_cpu): each for each in tensors if isinstance(each, Fake)}
        if not fakes and kwargs.get("device") != GPU:
            return func(*args, **kwargs)
        strays = [each for each in tensors if not isinstance(each, Fake) and each.ndim]
        if func in MAY_TAKE_INDICES and isinstance(args[0], Fake):
            strays = [each for each in strays if each.is_floating_point()]
        if fakes and strays and func not in MAY_MIX:
            raise RuntimeError(f"{func} got tensors on two devices")
        stays = kwargs.get("device", GPU) == GPU and (func not in MAY_MIX or isinstance(tensors[0], Fake))
        args, kwargs = tree_map_only(Fake, lambda each: each.values_on_cpu, (args, kwargs))
        result = func(*args, **kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {}))
        if not stays:
            return result
        return tree_map_only(torch.Tensor, lambda each: fakes[id(each)] if id(each) in fakes else Fake(each), result)


class FakeGPU(TorchDispatchMode):
    """Catches the tensors that are made on the GPU or moved to it, and counts its convolutions."""

    convolutions = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.convolutions += func is aten.convolution.default and isinstance(args[0], Fake)
        return Fake.__torch_dispatch__(func, types, args, kwargs)


@pytest.fixture
def gpu(monkeypatch):
    """PyTorch has no autocast, generator or joint norm for this device, and a `MetaTensor` cannot wrap a `Fake`."""
    generator, norm = torch.Generator, torch.nn.utils.get_total_norm
    monkeypatch.setattr(hardware, "autocast", lambda device, precision: contextlib.nullcontext())
    monkeypatch.setattr(augment, "torch", SimpleNamespace(**vars(torch) | {"Generator": lambda device: generator()}))
    monkeypatch.setattr(torch.nn.utils, "get_total_norm", lambda tensors, foreach: norm(tensors))
    monkeypatch.setattr(evaluator, "like", lambda volume, source: volume)
    return FakeGPU()


def test_the_fake_gpu_refuses_what_a_real_one_does(gpu):
    with gpu:
        there = torch.ones(2).to(GPU)
        assert (there * torch.tensor(2.0)).cpu().tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises((RuntimeError, TypeError)):
            there.numpy()


@pytest.mark.parametrize(("name", "patch"), [("sasnet", [16] * 3), ("sasnet_2d", [16] * 2)])
def test_an_exam_bundle_trains(gpu, phantoms, name, patch):
    settings = TINY | BRIEF | {"patch_size": patch, "widths": [8, 8], "augment_on_device": True, "calibrate": False}
    with gpu:
        trained = brainbundles.train(name, phantoms, **settings | {"slice_axes": [0][: 3 - len(patch)]})
    assert gpu.convolutions and 0 < trained.history[0]["loss"] < 10 and trained.test.cases


def test_an_exam_bundle_gives_the_probabilities_of_the_cpu(gpu, phantoms):
    settings = {"precision": "float32", "runtime": "torch", "careful": True, "save_probabilities": True}
    settings["spacing"] = [4.0] * 3
    (row,) = brainbundles.predict(phantoms / "phantom_000", "sasnet", "cpu", device="cpu", **settings)
    with gpu:
        (other,) = brainbundles.predict(phantoms / "phantom_000", "sasnet", "gpu", device="meta", **settings)
    assert gpu.convolutions and other["message"] == row["message"]
    name = "probabilities/phantom_000_probabilities.nii.gz"
    assert abs(voxels(f"cpu/{name}") - voxels(f"gpu/{name}")).max() < 1e-3


def test_a_slice_bundle_trains(gpu, slice_phantoms):
    with gpu:
        trained = brainbundles.train("saetcn", slice_phantoms, **SMALL | BRIEF)
    assert gpu.convolutions and 0 < trained.history[0]["loss"] < 10 and trained.test.cases


def test_a_slice_bundle_gives_the_probabilities_of_the_cpu(gpu, classifier, slice_phantoms):
    picture = min((slice_phantoms / "glioma").iterdir())
    settings = {"precision": "float32", "runtime": "torch", "save_gradcam": True}
    (row,) = brainbundles.predict(picture, classifier.bundle, "cpu", device="cpu", **settings)
    with gpu:
        (other,) = brainbundles.predict(picture, classifier.bundle, "gpu", device="meta", **settings)
    assert gpu.convolutions and other["status"] == row["status"]
    assert other["p_glioma"] == pytest.approx(row["p_glioma"], abs=1e-3)
