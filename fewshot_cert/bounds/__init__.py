"""Statistics and radii: arrays in, arrays out, all in float64."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
