"""Ray Tune's other spellings, translated onto the public API.

`python -m tune.compat script.py` runs a script unedited. `tune.compat.ray` stands in for `ray`.
"""

from tune.compat.notices import CompatWarning

__all__ = ["CompatWarning"]
