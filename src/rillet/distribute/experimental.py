"""What TensorFlow keeps under `distribute.experimental`."""

from rillet._src.distribute.multi_worker import ExperimentalMultiWorkerStrategy as MultiWorkerMirroredStrategy
from rillet._src.distribute.strategy import TPUStrategy
from rillet._src.distribute.values import ValueContext
