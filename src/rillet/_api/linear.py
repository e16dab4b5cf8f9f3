from rillet._src.ops.contractions import einsum, tensordot
from rillet._src.ops.factorizations import eig, eigvals
from rillet._src.ops.fourier import fft_nd as fftnd
from rillet._src.ops.fourier import ifft_nd as ifftnd
from rillet._src.ops.fourier import irfft_nd as irfftnd
from rillet._src.ops.fourier import rfft_nd as rfftnd
from rillet._src.ops.matrix_functions import norm
from rillet._src.ops.matrix_functions import sqrtm as matrix_square_root
from rillet._src.ops.products import matmul
