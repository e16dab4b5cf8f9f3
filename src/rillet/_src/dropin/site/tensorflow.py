"""What a child process finds as `tensorflow`. It turns the stand-in on there, which takes this module's place."""

import importlib
import sys

from rillet._src.dropin.collector import spare_collections
from rillet._src.dropin.switch import install_as_tensorflow

del sys.modules[__name__]
install_as_tensorflow()
spare_collections()
importlib.import_module(__name__)
