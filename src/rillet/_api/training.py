from rillet._src.core.logs import get_logger
from rillet._src.graph.legacy_flow import together as tuple
from rillet._src.ops.clock import timestamp
from rillet._src.ops.initializers import Constant as constant_initializer
from rillet._src.ops.initializers import Ones as ones_initializer
from rillet._src.ops.initializers import RandomNormal as random_normal_initializer
from rillet._src.ops.initializers import RandomUniform as random_uniform_initializer
from rillet._src.ops.initializers import Zeros as zeros_initializer
from rillet._src.ops.variable_creators import variable_creator_scope
