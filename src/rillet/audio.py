"""Sound files."""

from rillet._src.ops.audio import decode_wav, encode_wav
