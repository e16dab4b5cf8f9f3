from rillet._src.autodiff.batching import vectorized_map
from rillet._src.autodiff.callbacks import numpy_function, py_function
from rillet._src.autodiff.custom import custom_gradient
from rillet._src.autodiff.registry import RegisterGradient, no_gradient
from rillet._src.autodiff.tape import GradientTape, UnconnectedGradients
from rillet._src.autodiff.wrappers import grad_pass_through, recompute_grad
from rillet._src.core.lifting import inside_function
from rillet._src.core.names import name_scope
from rillet._src.core.type_specs import TensorSpec, TypeSpec, type_spec_from_value
from rillet._src.graph.control_flow import case, cond, switch_case, while_loop
from rillet._src.graph.folds import foldl, foldr, map_fn, scan
from rillet._src.graph.tensor_array import TensorArray, TensorArraySpec
from rillet._src.ops.module import Module
from rillet._src.ops.variable import Variable, VariableAggregation, VariableSynchronization
from rillet._src.runtime.function import function
