"""`image` with TensorFlow 1's resizing."""

from rillet.image import *

# isort: split
from rillet._src.graph.legacy import (  # type: ignore[assignment]
    ResizeMethod,
    resize_area,
    resize_bicubic,
    resize_bilinear,
    resize_images,
    resize_nearest_neighbor,
)
from rillet._src.graph.legacy import resize_images as resize  # type: ignore[assignment]
