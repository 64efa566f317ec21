"""Prints h(ax)/a for each bandwidth rule: Silverman's does not depend on the scale a; ISJ does."""

import numpy as np

from mcscore import roll

x = np.random.default_rng(0).standard_normal(200)
scales = ["1e-6", "1e-3", "1", "1e3", "1e6"]

print("| a |", " | ".join(scales), "|")
print("| --- " * (len(scales) + 1) + "|")
for rule in ("silverman", "isj", "kdepy"):
    widths = (roll.bandwidth(a * x, rule) / a for a in map(float, scales))
    print(f"| `{rule}` |", " | ".join(f"{h:.6f}" for h in widths), "|")
