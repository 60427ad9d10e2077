"""A feeder for small colour images, with no model behind it."""

import numpy as np

from eightfold.datasets.inputs import InputSpec
from eightfold.datasets.preprocessing import Preprocessing
from eightfold.datasets.sources import Feeder


def feeder(classes=None, batch=1, threads=2):
    spec = InputSpec("x", (batch, 3, 8, 8), np.dtype("float32"))
    return Feeder([spec], Preprocessing(spec, (0,) * 3, (1,) * 3, "stretch"), classes, threads)
