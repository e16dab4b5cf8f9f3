from rillet._api.arrays import *
from rillet._api.basics import *
from rillet._api.functions import *
from rillet._api.graphs import *
from rillet._api.linear import *
from rillet._api.maths import *
from rillet._api.networks import *
from rillet._api.texts import *
