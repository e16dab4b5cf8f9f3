"""Operations on the bits of integers."""

from rillet._src.ops.logic import bitwise_and, bitwise_or, bitwise_xor, invert, left_shift, right_shift
