"""Print the seconds that ANTs takes to read scans and register them rigidly to the first. It needs only antspyx.

python scripts/benchmarks/ants_rigid.py FIXED MOVING...
"""

import sys
import time

import ants

if __name__ == "__main__":
    began = time.perf_counter()
    fixed, *others = map(ants.image_read, sys.argv[1:])
    for moving in others:
        ants.registration(fixed, moving, "Rigid")
    print(time.perf_counter() - began)
