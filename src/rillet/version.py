"""The versions of rillet and of the graphs that it writes."""

from rillet._src.graph.importer import PRODUCER as GRAPH_DEF_VERSION
from rillet._src.version import __version__ as VERSION

GIT_VERSION = f"v{VERSION}"
GRAPH_DEF_VERSION_MIN_CONSUMER = GRAPH_DEF_VERSION_MIN_PRODUCER = 0
