"""`ray.tune.trainable`."""

from tune.shipping.wrappers import with_parameters, with_resources
from tune.worker.trainable import Trainable
