"""`ray.tune.trainable.trainable`."""

from tune.worker.trainable import Trainable
