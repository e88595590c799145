"""The schedulers that a string can name, as `module:class`, so that none is imported until it is used."""

SCHEDULERS = {
    "fifo": "tune.schedulers.fifo:FIFOScheduler",
    "asha": "tune.schedulers.async_hyperband:ASHAScheduler",
    "async_hyperband": "tune.schedulers.async_hyperband:ASHAScheduler",
}
