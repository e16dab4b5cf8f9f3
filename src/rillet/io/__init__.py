"""Reading files, and parsing and decoding what they hold."""

from rillet._src.codecs.records import TFRecordOptions, TFRecordWriter
from rillet._src.ops.decoding import decode_compressed, decode_csv, decode_raw, parse_tensor, serialize_tensor
from rillet._src.ops.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
)
from rillet._src.ops.file_io import matching_files, read_file, write_file
from rillet._src.ops.image_files import (
    decode_and_crop_jpeg,
    decode_bmp,
    decode_gif,
    decode_image,
    decode_jpeg,
    decode_png,
    decode_webp,
    encode_jpeg,
    encode_png,
    extract_jpeg_shape,
    is_jpeg,
)
from rillet._src.ops.sparse import deserialize_many_sparse, serialize_many_sparse, serialize_sparse
from rillet._src.ops.strings import decode_base64, encode_base64
from rillet._src.saving.model_files import write_graph
from rillet.io import gfile
