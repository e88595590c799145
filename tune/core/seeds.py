"""The one seed derivation. Stored experiments resume with it, so it must never change."""

from __future__ import annotations

import hashlib


def _bits(seed: int, purpose: str, parts: tuple[object, ...]) -> int:
    digest = hashlib.blake2b(ascii((seed, purpose, *parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big")


def derive_seed(seed: int, purpose: str, *parts: object) -> int:
    """A 31-bit seed, which every library accepts. `parts` are numbers and text."""
    return _bits(seed, purpose, parts) >> 33


def derive_unit(seed: int, purpose: str, *parts: object) -> float:
    """A number in [0, 1), with no generator to set up."""
    return (_bits(seed, purpose, parts) >> 11) / 2**53
