"""Type aliases."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A NumPy array or a PyTorch tensor, which cannot be named without importing PyTorch.
Tensor: TypeAlias = Any
Seed: TypeAlias = "int | np.random.SeedSequence | np.random.Generator | None"
