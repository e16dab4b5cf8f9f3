"""What TensorFlow keeps under `distribute.experimental`."""

from rillet._src.distribute.strategy import MultiWorkerMirroredStrategy, TPUStrategy
from rillet._src.distribute.values import ValueContext
