"""Differentiation, in reverse and forward."""

from rillet._src.autodiff.forward import ForwardAccumulator
from rillet._src.autodiff.tape import GradientTape
