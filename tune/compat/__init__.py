"""Ray Tune's other spellings, translated onto the public API."""

__all__: list[str] = []
