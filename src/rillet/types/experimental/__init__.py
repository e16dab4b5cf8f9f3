"""The types of traced functions, and of what converts to a tensor."""

from rillet._src.core.conversion import TensorLike
from rillet._src.runtime.concrete import ConcreteFunction
from rillet._src.runtime.function import PolymorphicFunction as GenericFunction
from rillet._src.runtime.function import PolymorphicFunction as PolymorphicFunction
from rillet.types.experimental import distributed
