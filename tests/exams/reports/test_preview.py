import io

import numpy as np
from PIL import Image

from brainbundles.exams.reports.preview import BAND, PANEL, preview


def test_the_patients_right_front_and_top_are_drawn_left_and_up():
    scan, labels = np.ones((20, 20, 20), np.float32), np.zeros((40, 40, 40), np.uint8)
    labels[-8:, -8:, -8:] = 3
    picture = np.asarray(Image.open(io.BytesIO(preview(scan, labels, (1, 1, 1), "p", {1: "core"}))), int)[BAND:-BAND]
    for panel in np.split(picture, 3, axis=1):
        rows, columns = np.nonzero(panel[..., 0] > panel[..., 2] + 50)
        assert rows.size and max(rows.max(), columns.max()) < PANEL / 3
