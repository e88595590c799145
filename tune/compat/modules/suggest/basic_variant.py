"""`ray.tune.suggest.basic_variant`."""

from tune.search import BasicVariantGenerator
