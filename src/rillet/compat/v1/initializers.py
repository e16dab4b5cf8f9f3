"""The initializers of TensorFlow 1."""

from rillet._src.graph.building import global_variables_initializer as global_variables
from rillet._src.graph.building import local_variables_initializer as local_variables
from rillet._src.graph.building import tables_initializer
from rillet._src.graph.building import variables_initializer as variables
from rillet._src.ops.initializers import ConstantV1 as constant
from rillet._src.ops.initializers import GlorotNormal as glorot_normal
from rillet._src.ops.initializers import GlorotUniform as glorot_uniform
from rillet._src.ops.initializers import HeNormal as he_normal
from rillet._src.ops.initializers import HeUniform as he_uniform
from rillet._src.ops.initializers import Identity as identity
from rillet._src.ops.initializers import LecunNormal as lecun_normal
from rillet._src.ops.initializers import LecunUniform as lecun_uniform
from rillet._src.ops.initializers import OnesV1 as ones
from rillet._src.ops.initializers import Orthogonal as orthogonal
from rillet._src.ops.initializers import RandomNormalV1 as random_normal
from rillet._src.ops.initializers import RandomUniformV1 as random_uniform
from rillet._src.ops.initializers import TruncatedNormal as truncated_normal
from rillet._src.ops.initializers import UniformUnitScaling as uniform_unit_scaling
from rillet._src.ops.initializers import VarianceScaling as variance_scaling
from rillet._src.ops.initializers import ZerosV1 as zeros
