import contextlib
import gc
import os

# Two workers share the cores. This has to precede PyTorch.
os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // 2, 1)))

import pytest
import torch
from platformdirs import user_cache_path

import brainbundles
from brainbundles.exams.phantoms import make_phantom, write_phantoms
from brainbundles.networks.resnet import imagenet_weights
from brainbundles.slices.phantoms import write_slice_phantoms
from tests.support import SMALL, TINY


def pytest_collection_finish():
    """Searching the libraries' objects for garbage again and again would take a twentieth of the time."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        downloads = list(user_cache_path("brainbundles").glob("*.safetensors"))
        patch.setenv("XDG_CACHE_HOME", str(cache := tmp_path_factory.mktemp("cache")))
        (cache / "brainbundles").mkdir()
        for path in downloads:
            (cache / "brainbundles" / path.name).symlink_to(path)
        yield cache / "brainbundles"


def link_models(source, target):
    for path in source.glob("*.model"):
        with contextlib.suppress(FileExistsError):
            (target / path.name).hardlink_to(path)


@pytest.fixture(autouse=True)
def compiled_once(private_cache, tmp_path_factory, worker_id):
    """Share the compiled networks between the workers, and bring back those that the cache has since dropped."""
    own = tmp_path_factory.getbasetemp()
    (kept := (own if worker_id == "master" else own.parent) / "compiled").mkdir(exist_ok=True)
    link_models(kept, private_cache)
    yield
    link_models(private_cache, kept)


@pytest.fixture(scope="session")
def imagenet(private_cache):
    try:
        return imagenet_weights()
    except brainbundles.BundleError as error:
        pytest.skip(str(error))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def phantom():
    """Four sequences and a mask, and their affine, at 4 mm."""
    images, labels, grid = make_phantom(0, spacing=4)
    return [*images, labels], grid.affine


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantoms(folder, 8, spacing=4)
    return folder


@pytest.fixture(scope="session")
def trained(phantoms, tmp_path_factory):
    """A tiny 3D bundle that has learnt the phantoms."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    settings = TINY | {"patch_size": [16, 16, 16], "epochs": 2, "steps_per_epoch": 60, "learning_rate": 0.02}
    return brainbundles.train("sasnet", phantoms, output_dir=folder, **settings)


@pytest.fixture(scope="session")
def slice_phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slices")
    write_slice_phantoms(folder, 30)
    return folder


@pytest.fixture(scope="session")
def classifier(slice_phantoms, tmp_path_factory):
    """A tiny SAETCN that has learnt the phantoms."""
    folder = tmp_path_factory.mktemp("classifier") / "run"
    settings = SMALL | {"epochs": 2, "steps_per_epoch": 60, "val_fraction": 0.2, "test_fraction": 0.2}
    return brainbundles.train("saetcn", slice_phantoms, output_dir=folder, **settings)
