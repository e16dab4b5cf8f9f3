from rillet._src.autograph.conversion import set_verbosity, to_graph
from rillet.autograph import experimental
