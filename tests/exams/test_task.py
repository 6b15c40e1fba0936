import json

import numpy as np
import pytest
from monai.bundle import ConfigParser

from brainbundles import BundleError
from brainbundles.exams.bundle_task import config_task
from brainbundles.exams.task import GLIOMA, TASKS, own_task
from brainbundles.exams.transforms.postprocess import regions_to_labels


@pytest.mark.parametrize("task", [*TASKS.values(), own_task({"$x @y #z": [4], "Ödem": [9]})[0]], ids=lambda t: t.name)
def test_a_task_survives_its_config_and_names_stay_text(task):
    config = json.loads(json.dumps({"task": {"_target_": "brainbundles.exams.task.make_task", **task.config()}}))
    assert ConfigParser(config).get_parsed_content("task") == config_task(config) == task


def random_regions(random, values):
    """Yield nested groups of values, some of which the groups inside them fill."""
    yield values
    if len(values) > 1:
        parts = np.split(values, [random.integers(1, len(values))])
        for part in parts[: random.integers(1, 3)]:
            yield from random_regions(random, part)


@pytest.mark.parametrize("seed", range(20))
def test_any_nested_regions_give_back_their_labels(seed):
    random = np.random.default_rng(seed)
    groups = list(random_regions(random, random.permutation(7) + 1))[seed % 2 :]
    task, _ = own_task({f"r{number}": values.tolist() for number, values in enumerate(groups)})
    labels = random.integers(len(task.labels) + 1, size=(6, 5, 4))
    logits = np.array([np.isin(labels, region.labels) * 2.0 - 1 for region in task.regions])
    np.testing.assert_array_equal(regions_to_labels(logits, task), labels)


def test_the_likelier_of_two_labels_wins_and_a_part_needs_its_whole():
    task, _ = own_task({"a": [1], "b": [2]})
    assert regions_to_labels(np.array([[1.0, 3, -1], [2, 1, -2]]), task).tolist() == [2, 1, 0]
    assert regions_to_labels(np.array([[-1.0, 1, 1], [1, -1, 1], [1, 1, 1]]), GLIOMA).tolist() == [0, 2, 3]


@pytest.mark.parametrize(
    ("regions", "cause"),
    [
        ({"a": [1, 2], "b": [2, 3]}, "overlap"),
        ({"GTV": [1], "gtv": [2]}, "used twice"),
        ({"mean": [1]}, "reserved"),
        ({"a": [300]}, "from 1 to 255"),
    ],
)
def test_a_task_that_cannot_work_is_refused(regions, cause):
    with pytest.raises(BundleError, match=cause):
        own_task(regions)
