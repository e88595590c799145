"""`ray.tune.trainable.util`."""

from tune.shipping.wrappers import with_parameters, with_resources
