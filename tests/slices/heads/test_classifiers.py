import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from brainbundles.slices.heads.boosted import BoostedResNet
from brainbundles.slices.heads.classifiers import LinearSVM, NearestNeighbours

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(3, size=400)
VECTORS = (RANDOM.normal(size=(400, 12)) + 1.5 * np.eye(12)[LABELS] + 1).astype(np.float32)


def stored_and_loaded(make, vectors):
    fitted, loaded = make(), make()
    fitted.fit(vectors[:300], LABELS[:300], 3)
    loaded.load(fitted.dump())
    return loaded


def test_the_votes_are_scikit_learns():
    vectors = NearestNeighbours().describe([{"embedding": row} for row in VECTORS])
    votes = np.exp(stored_and_loaded(NearestNeighbours, vectors).logits(vectors[300:])) - 0.5
    peer = KNeighborsClassifier(15, metric="cosine").fit(VECTORS[:300], LABELS[:300])
    assert np.isclose(votes / 15, peer.predict_proba(VECTORS[300:])).all(1).mean() > 0.95  # the gallery is rounded


def test_the_machine_is_scikit_learns():
    scaled = (VECTORS - VECTORS[:300].mean(0)) / (VECTORS[:300].std(0) + 0.1 * VECTORS[:300].std())
    expected = LinearSVC(C=0.01).fit(scaled[:300], LABELS[:300]).decision_function(scaled[300:])
    assert stored_and_loaded(LinearSVM, VECTORS).logits(VECTORS[300:]) / 2 == pytest.approx(expected, abs=1e-3)


def test_attention_favours_the_scale_that_tells_and_the_trees_survive_storage(imagenet):
    vectors = np.random.default_rng(1).normal(size=(400, 3, 48)).astype(np.float32)
    vectors[:, 1] += np.tile(np.eye(3, dtype=np.float32), 16)[LABELS]
    head = stored_and_loaded(lambda: BoostedResNet(trees=40), vectors)
    assert head.arrays["bias"].argmax() == 1
    assert np.mean(head.logits(vectors[300:]).argmax(1) == LABELS[300:]) > 0.9
