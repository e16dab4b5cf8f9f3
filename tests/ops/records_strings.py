import gzip
import zlib

import numpy as np
from harness import Call, Record, bools, extremes, floats, ints, strings

WORDS = strings([["Héllo  wörld ", "a,b;;c"], ["", " \tX\0y\n"]])
FLAT, NONE, ONE = WORDS.ravel(), strings([]), strings("Straße")
ANY = [WORDS, NONE, ONE]
BROKEN = strings([b"a\xffb\xe2\x82", b"\x01\xc3\xa9\xf0\x9f\x98\x80", b"", b"\xed\xa0\x80\xc0\xaf"])


def noise(lengths, low):
    return strings(
        [ints(size, dtype="uint8", low=low, high=256, seed=seed).tobytes() for seed, size in enumerate(lengths)]
    )


# Few strings are hashed one by one, and many of like length as arrays. A zero byte takes another way to the lengths.
HASHED = [
    *ANY,
    noise(range(0, 200, 4), 0),
    noise([*range(70), 127, 128, 129, 192, 193] * 21, 1),
    noise([5, 9] * 200, 0),
]
PATTERNS = [r"\p{Greek}+", "(a+)+b", r"([^a-z])", r"\s+", r"(\W+)", "[^\\x00-\\x{10ffff}]",
    r"\w+", r"[[:punct:]\s]", r"(?i)h.L+o", r"^a|c$", r"x*", r"\b", r"\B", r"[^\p{L}\d]+", r"\PL", r"(a)|(b)",
    r"\Q,\E.", r"[]a-c-]",
    r"(?s).+", r"(?m)$", r"(?U).+;", r"\x{e9}|\x00|\011", r"l{1,2}?", r"a{,", r"(?P<n>w)(?i:Ö)",
    r"[\S]\z", r"", r"|a", r"\pN|[\W]",
]  # fmt: skip
BAD_PATTERNS = ["(", "a**", r"(a)\1", "(?=a)", "[a", "a++", r"\Z"]
UTF8 = {"input_encoding": "UTF-8"}
DECODINGS = [
    Call(BROKEN, **UTF8),
    Call(WORDS, **UTF8, errors="strict"),
    Call(NONE, **UTF8),
    Call(BROKEN, **UTF8, errors="ignore", replace_control_characters=True),
    Call(BROKEN, **UTF8, replacement_char=63, replace_control_characters=True),
    Call(strings(["é😀".encode("utf-16-be"), b"\xd8\x00\0a"]), input_encoding="UTF-16-BE"),
    Call(strings("é".encode("latin-1")), input_encoding="ISO-8859-1"),
]
BAD_DECODINGS = [Call(BROKEN, **UTF8, errors="strict"), Call(ONE, input_encoding="morse")]
POINTS = np.array([104, 233, 0x1F600, -1, 0xD800, 0x110000, 0], np.int32), np.array([0, 3, 3, 7])
TOKENS = strings(list("abcdef")), np.array([0, 4, 4, 5, 6])
CSV = strings(['1,2.5,"a ""b"", c"', ",NA,", " 3 ,-inf,x y"])
DEFAULTS = [np.array([7], np.int32), np.array(1.5), strings(["none"])]
TENSORS = [
    floats(2, 3),
    ints(),
    floats(0, 2),
    bools(3),
    floats(2, dtype="float16"),
    floats(dtype="complex64"),
    WORDS,
    ONE,
]


def grams(widths, pad_width, preserve=False):
    pads = {"left_pad": "<", "right_pad": ">", "pad_width": pad_width}
    return {"separator": "|", "ngram_widths": widths, "preserve_short_sequences": preserve, **pads}


def on_ragged(name, calls):
    """The first argument is split into a ragged tensor of words."""

    def run(tf, text, *args, **kwargs):
        return Record(name, []).function(tf)(tf.strings.split(text), *args, **kwargs)

    return Record(f"{name}(ragged)", calls, run=run)


RECORDS = [
    Record("StringToHashBucketFast", [Call(x, num_buckets=2**62 + 1) for x in HASHED], bad=[Call(ONE, num_buckets=0)]),
    Record("StringToHashBucket", [Call(x, num_buckets=2**62 + 1) for x in HASHED]),
    Record(
        "StringToHashBucketStrong",
        [Call(x, num_buckets=2**62 + 1, key=[-5, 2**40]) for x in HASHED],
        bad=[Call(ONE, num_buckets=2, key=[1])],
    ),
    Record(
        "Fingerprint",
        [Call(x, "farmhash64") for x in [WORDS, FLAT, floats(3, 2, 5), ints(2), ints(0, 2)]],
        bad=[Call(ONE, "farmhash64"), Call(FLAT, "md5")],
    ),
    Record(
        "AsString",
        [
            *map(
                Call,
                [
                    extremes(),
                    extremes("int64"),
                    extremes("uint8"),
                    bools(2, 2),
                    bools(),
                    floats(2, dtype="complex64"),
                    floats(2, dtype="float16"),
                    WORDS,
                ],
            ),
            Call(floats(3, dtype="float64"), precision=2, width=8, fill="0"),
            Call(extremes(), scientific=True, precision=1, fill="+"),
            Call(extremes(), shortest=True),
            Call(ints(3), width=4, fill="-"),
            Call(FLAT, width=9),
        ],
        bad=[Call(ints(2), precision=2), Call(floats(2), fill="x"), Call(floats(2), scientific=True, shortest=True)],
    ),
    Record(
        "StringToNumber",
        [
            Call(strings([[" 1.5 ", "-1e3"], ["inf", "NaN"], ["0x1.8p1", "1e60"], ["+.5", "7."]])),
            Call(NONE),
            Call(strings(["-2147483648", " 12 ", "007"]), out_type="int32"),
            Call(strings(str(2**63 - 1)), out_type="int64"),
        ],
        bad=[
            *(Call(strings(x)) for x in ["", "1_0", "1 2"]),
            *(Call(strings(x), out_type="int32") for x in ["1.0", str(2**31)]),
        ],
    ),
    Record(
        "StringSplit",
        [Call(x, d, skip_empty=skip) for x in (FLAT, NONE) for d in ["", " ", ";, "] for skip in (True, False)],
        bad=[Call(WORDS, " ")],
    ),
    Record(
        "StringSplitV2",
        [Call(FLAT, sep, maxsplit=most) for sep in ["", ";", "ll"] for most in (-1, 0, 1, 2)] + [Call(NONE, "")],
        bad=[Call(FLAT, FLAT)],
    ),
    Record(
        "StringNGrams",
        [
            *(Call(*TOKENS, **grams(*x)) for x in [([2], 0), ([1, 3], -1), ([4], 1), ([5], 1, True), ([], 0, True)]),
            Call(NONE, np.zeros(3, np.int32), **grams([2], -1)),
            *(Call(noise([1] * 99 + [last], 0), np.array([0, 100]), **grams([1, 3], 1)) for last in (1, 2)),
        ],
        bad=[Call(TOKENS[0], np.array([0, 9]), **grams([2], 0)), Call(*TOKENS, **grams([0], 0))],
    ),
    Record(
        "StringJoin",
        [Call([WORDS, ONE, WORDS], separator="-"), Call([ONE, ONE]), Call([NONE])],
        bad=[Call([WORDS, FLAT])],
    ),
    Record(
        "ReduceJoin",
        [Call(WORDS, axes, separator="|", keep_dims=keep) for axes in (0, [0, 1], [-1, 0]) for keep in (False, True)]
        + [Call(NONE, 0)],
        bad=[Call(WORDS, 2), Call(WORDS, [0, 0])],
    ),
    Record(
        "UnsortedSegmentJoin",
        [Call(WORDS, np.array([2, 2]), 3, separator="|"), Call(WORDS, np.array([[1, 0], [1, 1]]), 2)],
        bad=[Call(WORDS, np.array([0, 3]), 3), Call(WORDS, ints(3), 10)],
    ),
    Record("StringLength", [Call(x, unit=unit) for x in [*ANY, BROKEN] for unit in ("BYTE", "UTF8_CHAR")]),
    *(
        Record(
            name,
            [Call(x, encoding=e) for x in [WORDS[0], NONE, ONE] for e in ("", "utf-8")],
            bad=[Call(ONE, encoding="latin")],
        )
        for name in ("StringLower", "StringUpper")
    ),
    Record("StringStrip", [Call(x) for x in ANY]),
    Record(
        "Substr",
        [
            Call(WORDS, 0, 3),
            Call(ONE, -3, 9),
            Call(ONE, 7, 1),
            Call(WORDS[0], ints(3, 1, high=6), ints(3, 1, low=-1, high=4)),
            Call(ONE, np.array([-2, 4]), np.array([1, 9]), unit="UTF8_CHAR"),
        ],
        bad=[Call(ONE, 8, 1), Call(ONE, -7, 1, unit="UTF8_CHAR"), Call(ONE, [1], [1, 2])],
    ),
    Record("EncodeBase64", [Call(x, pad=pad) for x in [BROKEN, ONE] for pad in (False, True)]),
    Record(
        "DecodeBase64",
        [Call(strings([["YQ", "YQ=="], ["", "-_8"]]))],
        bad=[Call(strings(x)) for x in ["Y", "+/8=", "Y Q"]],
    ),
    Record(
        "StaticRegexFullMatch",
        [Call(strings(["Héllo", "c", "", "l", "9", "a\n"]), pattern=p) for p in PATTERNS],
        bad=[Call(ONE, pattern=p) for p in BAD_PATTERNS],
    ),
    Record("RegexFullMatch", [Call(WORDS, strings("a.*"))], bad=[Call(WORDS, FLAT)]),
    Record(
        "StaticRegexReplace",
        [Call(WORDS, pattern=p, rewrite=r"<\0\\>") for p in PATTERNS if p != r"\B"],
        bad=[Call(ONE, pattern="a", rewrite=r"\1")],
    ),
    Record(
        "RegexReplace",
        [Call(WORDS, strings("(l)|(;)"), strings(r"\2\1\1"), replace_global=every) for every in (True, False)],
    ),
    Record("UnicodeDecode", [*DECODINGS, Call(FLAT, **UTF8, Tsplits="int32")], bad=BAD_DECODINGS),
    Record("UnicodeDecodeWithOffsets", DECODINGS),
    Record(
        "UnicodeTranscode",
        [Call(*call.args, **call.kwargs, output_encoding=e) for call in DECODINGS for e in ("UTF-8", "UTF-32-BE")],
    ),
    Record(
        "UnicodeEncode",
        [Call(*POINTS, output_encoding="UTF-8"), Call(*POINTS, output_encoding="UTF-16-BE", errors="ignore")],
        bad=[
            Call(*POINTS, output_encoding="UTF-8", errors="strict"),
            Call(POINTS[0], np.array([0, 9]), output_encoding="UTF-8"),
        ],
    ),
    Record(
        "StringFormat",
        [
            *(
                Call([x])
                for x in [*TENSORS[:5], *ANY, ints(7, 2, 8), extremes(), floats(2, dtype="float64"), strings(["\"\\'"])]
            ),
            Call([ints(9), ints(4, 4)], template="{} and {}.", placeholder="{}", summarize=1),
            Call([ints(9)], summarize=-1),
        ],
        bad=[Call([ONE, ONE])],
    ),
    Record(
        "DecodeRaw",
        [
            Call(noise([8, 8], 1), out_type=t, little_endian=little)
            for t in ["uint8", "int16", "float32", "complex64"]
            for little in (True, False)
        ]
        + [Call(NONE, out_type="int32"), Call(strings(""), out_type="int32")],
        bad=[Call(FLAT, out_type="uint8"), Call(ONE, out_type="int16")],
    ),
    Record(
        "DecodePaddedRaw",
        [Call(WORDS, 8, out_type="int16"), Call(ONE, 4, out_type="int32", little_endian=False)],
        bad=[Call(ONE, 3, out_type="int16")],
    ),
    Record(
        "DecodeCompressed",
        [
            Call(strings([pack(b"abc" * 9), pack(b"")]), compression_type=kind)
            for kind, pack in [("", bytes), ("ZLIB", zlib.compress), ("GZIP", gzip.compress)]
        ],
        bad=[Call(ONE, compression_type="GZIP")],
    ),
    Record(
        "DecodeCSV",
        [
            Call(CSV, DEFAULTS, na_value="NA"),
            Call(CSV[2:].reshape(()), DEFAULTS[::2], select_cols=[0, 2]),
            Call(strings([['"a;1']]), [NONE, floats(0)], field_delim=";", use_quote_delim=False),
            Call(NONE, DEFAULTS),
        ],
        bad=[
            Call(CSV, DEFAULTS),
            Call(CSV, DEFAULTS[:2]),
            Call(strings(","), [NONE, NONE]),
            Call(strings('a"b'), [NONE]),
            Call(strings('"a'), [NONE]),
        ],
        gradient=False,
    ),
    Record("SerializeTensor", [Call(x) for x in TENSORS]),
    Record(
        "ParseTensor",
        [Call(x, x.dtype) for x in TENSORS],
        bad=[Call(ints(2), "float32")],
        run=lambda tf, x, dtype: tf.io.parse_tensor(tf.io.serialize_tensor(x), tf.as_dtype(dtype)),
        gradient=False,
    ),
    Record("strings.split", [*map(Call, ANY), Call(FLAT, ";", 1)]),
    Record("strings.bytes_split", [Call(x) for x in ANY]),
    Record("strings.reduce_join", [Call(WORDS), Call(ONE), Call(WORDS, 0, True, "-")]),
    Record(
        "strings.ngrams",
        [Call(FLAT, 2), Call(WORDS, [1, 2], "+", ("<", ">")), Call(FLAT, 3, pad_values="_", padding_width=1)],
        bad=[Call(ONE, 2), Call(FLAT, 0)],
    ),
    Record("strings.format", [Call("{} {}", [ints(2), 1.5]), Call("{}", ONE)], bad=[Call("{}", [])]),
    *(
        Record(f"strings.unicode_{name}", [Call(x, "UTF-8") for x in ANY])
        for name in ["decode", "decode_with_offsets", "split", "split_with_offsets"]
    ),
    Record(
        "strings.unicode_encode", [Call(ints(*shape, low=60, high=300), "UTF-8") for shape in [(3,), (2, 3), (2, 2, 2)]]
    ),
    on_ragged("strings.upper", [Call(WORDS)]),
    on_ragged("strings.to_hash_bucket_fast", [Call(FLAT, 9)]),
    on_ragged("strings.ngrams", [Call(FLAT, 2), Call(WORDS, 2, pad_values="_")]),
    on_ragged("strings.reduce_join", [Call(FLAT, -1, separator="_"), Call(FLAT, 1, True), Call(FLAT)]),
    on_ragged("strings.bytes_split", [Call(FLAT)]),
    Record("compat.v1.string_split", [Call(FLAT), Call(FLAT, ";,", False, result_type="RaggedTensor")]),
    Record("compat.v1.reduce_join", [Call(WORDS, reduction_indices=1, keep_dims=True)]),
    Record("compat.v1.substr", [Call(ONE, 4, 1, None, "UTF8_CHAR")]),
    Record("compat.v1.string_to_number", [Call(string_tensor=strings("2"))]),
    Record("compat.v1.decode_csv", [Call(CSV, [[0], [0.0], ["-"]], ",", True, None, "NA")]),
    Record("io.decode_raw", [Call(ONE, "uint8"), Call(FLAT, "uint8", fixed_length=2)]),
    Record("io.decode_csv", [Call(CSV, [[0], [0.0], ["-"]], na_value="NA")]),
]

TESTED_ELSEWHERE = dict.fromkeys(["Print", "PrintV2"], "ops/test_texts.py")
