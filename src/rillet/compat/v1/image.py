"""`rillet.image`, with TensorFlow 1's ways of resizing."""

from rillet.image import *  # isort: skip

from rillet._src.ops.image_layout import ResizeMethodV1 as ResizeMethod  # type: ignore[assignment]
from rillet._src.ops.image_layout import resize_v1 as resize  # type: ignore[assignment]
from rillet._src.ops.image_layout import resize_v1 as resize_images
from rillet._src.ops.image_layout import resize_with_crop_or_pad as resize_image_with_crop_or_pad
from rillet._src.ops.image_layout import resize_with_pad_v1 as resize_image_with_pad
from rillet._src.ops.image_layout import transpose as transpose_image
from rillet._src.ops.image_resizing import resize_area, resize_bicubic, resize_bilinear, resize_nearest_neighbor
