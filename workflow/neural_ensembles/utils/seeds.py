"""Derive independent random streams from one seed."""

import hashlib

import numpy as np

Seed = int | np.random.Generator | None


def derive_seed(seed: int, *purpose: object) -> int:
    """Hash `seed` and `purpose` to a 32-bit seed, which no other draw in the run affects."""
    key = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:4])


def make_rng(seed: int, *purpose: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *purpose))
