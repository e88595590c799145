"""`ray.tune.trainable`."""

from tune.worker.trainable import Trainable
from tune.worker.wrappers import with_parameters, with_resources
