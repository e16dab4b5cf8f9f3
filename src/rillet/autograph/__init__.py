from rillet._src.autograph.conversion import to_graph
from rillet.autograph import experimental
