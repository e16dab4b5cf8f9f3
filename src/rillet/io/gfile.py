"""Files on any filesystem."""

from rillet._src.files import exists, isdir, join, listdir, makedirs
from rillet._src.files.gfile import GFile
