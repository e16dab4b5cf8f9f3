from rillet._src.autograph.conversion import do_not_convert
from rillet._src.autograph.loops import set_loop_options
