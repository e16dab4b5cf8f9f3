"""Files on any filesystem."""

from rillet._src.files.filesystem import children as listdir
from rillet._src.files.filesystem import copy, exists, glob, isdir, makedirs, mkdir, remove, rename, rmtree, stat, walk
from rillet._src.files.gfile import GFile
from rillet._src.files.paths import join
from rillet._src.files.schemes import get_registered_schemes
