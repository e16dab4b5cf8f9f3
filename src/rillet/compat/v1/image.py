"""`image` with TensorFlow 1's resizing."""

# The later imports replace some names of the first on purpose.
# mypy: disable-error-code="assignment"
from rillet.image import *

# isort: split
from rillet._src.graph.legacy import resize_area, resize_bicubic, resize_bilinear, resize_nearest_neighbor
from rillet._src.ops.image_layout import ResizeMethodV1 as ResizeMethod
from rillet._src.ops.image_layout import resize_v1 as resize
from rillet._src.ops.image_layout import resize_v1 as resize_images
from rillet._src.ops.image_layout import resize_with_crop_or_pad as resize_image_with_crop_or_pad
from rillet._src.ops.image_layout import resize_with_pad_v1 as resize_image_with_pad
from rillet._src.ops.image_layout import transpose as transpose_image
