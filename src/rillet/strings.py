"""Operations on strings of bytes."""

from rillet._src.ops.printing import format
from rillet._src.ops.ragged_strings import (
    as_string,
    bytes_split,
    join,
    length,
    lower,
    ngrams,
    reduce_join,
    regex_full_match,
    regex_replace,
    split,
    strip,
    substr,
    to_hash_bucket,
    to_hash_bucket_fast,
    to_hash_bucket_strong,
    to_number,
    unicode_decode,
    unicode_decode_with_offsets,
    unicode_encode,
    unicode_script,
    unicode_split,
    unicode_split_with_offsets,
    unicode_transcode,
    upper,
)
from rillet._src.ops.strings import unsorted_segment_join
