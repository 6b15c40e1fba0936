"""The labels and channels that the package works in, whatever the files use."""

from __future__ import annotations

SEQUENCES = ("t1", "t1c", "t2", "flair")
T1, T1C, T2, FLAIR = range(4)

# The values of BraTS 2023.
BACKGROUND, NECROSIS, OEDEMA, ENHANCING = range(4)
CLASSES = ("background", "necrosis", "oedema", "enhancing")

# Each region lies inside the one before it. Networks predict them in this order.
REGIONS = {"wt": (NECROSIS, OEDEMA, ENHANCING), "tc": (NECROSIS, ENHANCING), "et": (ENHANCING,)}
