"""The searchers that a string can name, as `module:class`, so that none is imported until it is used."""

SEARCHERS = {
    "random": "tune.search.basic_variant:BasicVariantGenerator",
    "variant_generator": "tune.search.basic_variant:BasicVariantGenerator",
}
