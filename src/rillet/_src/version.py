__version__ = "0.1.0"
TENSORFLOW_VERSION = "2.22.1"  # The one whose behaviour rillet follows.
