"""What TensorFlow keeps under `experimental`."""

from rillet.experimental import dlpack
