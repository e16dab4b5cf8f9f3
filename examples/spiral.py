"""The examples' data."""

import numpy as np


def spiral(random, count, twist=4.0):
    """Points on the three arms of a spiral, and the number of each one's arm."""
    arms, radii = random.integers(3, size=count), random.uniform(0.1, 1, count)
    angles = arms * 2 * np.pi / 3 + radii * twist + random.normal(0, 0.2, count)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1).astype(np.float32), arms
