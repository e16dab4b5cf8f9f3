"""Files on any filesystem, under TensorFlow 1's names."""

from rillet._src.files import exists as Exists
from rillet._src.files import isdir as IsDirectory
from rillet._src.files import listdir as ListDirectory
from rillet._src.files import makedirs as MakeDirs
from rillet._src.files.gfile import GFile
from rillet._src.files.gfile import GFile as FastGFile
from rillet._src.files.gfile import GFile as Open
