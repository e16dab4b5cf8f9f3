from rillet._src.autodiff.tape import GradientTape, UnconnectedGradients
from rillet._src.core.lifting import inside_function
from rillet._src.core.names import name_scope
from rillet._src.core.type_specs import TensorSpec, TypeSpec, type_spec_from_value
from rillet._src.ops.module import Module
from rillet._src.ops.variable import Variable, VariableAggregation, VariableSynchronization
from rillet._src.runtime.function import function
