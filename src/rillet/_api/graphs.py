from rillet._src.autodiff.graphs import AggregationMethod, gradients, hessians
from rillet._src.core.lifting import init_scope
from rillet._src.graph.devices import DeviceSpec
from rillet._src.graph.graph import Graph
from rillet._src.graph.importer import import_graph_def
from rillet._src.graph.nodes import Operation, is_symbolic_tensor
from rillet._src.graph.scopes import control_dependencies, device, get_current_name_scope, group, no_op
