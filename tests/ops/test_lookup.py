"""Lookup tables, each program run here and in TensorFlow."""

import harness
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rillet


def assert_same(program, tensorflow):
    mine, theirs = (tf.nest.flatten(program(tf), expand_composites=True) for tf in (rillet, tensorflow))
    for got, wanted in zip(mine, theirs, strict=True):
        harness.assert_close(got, wanted)


def entries(table):
    keys, values = (part.numpy() for part in table.export())
    return keys[keys.argsort()], values[keys.argsort()]


@pytest.fixture
def vocabulary(tmp_path):
    (tmp_path / "words.txt").write_bytes(b"ant\t10\t0.5\r\nbee\t20\t1.5\ncat\t30\t2.5")
    return str(tmp_path / "words.txt")


def test_static_tables(tensorflow):
    def program(tf):
        initializer = tf.lookup.KeyValueTensorInitializer(["a", "b", "a"], tf.constant([0, 1, 0], tf.int64))
        table, hashed = tf.lookup.StaticHashTable(initializer, -1), tf.lookup.StaticVocabularyTable(initializer, 5)
        words = tf.constant([["b", "z"], ["", "a"]])
        keys = [words, tf.constant("a"), words[:0], tf.sparse.from_dense(words), tf.ragged.constant([["a", "q"], []])]
        numbers = tf.lookup.StaticVocabularyTable(tf.lookup.KeyValueTensorInitializer([3], [0], tf.int64, tf.int64), 7)[
            tf.constant([3, -9], tf.int64)
        ]
        traced = tf.function(lambda x: hashed[x] + table[x])(words)
        return [[x.lookup(k) for k in keys] + [x.size()] for x in (table, hashed)], entries(table), numbers, traced

    assert_same(program, tensorflow)


def test_text_files(tensorflow, vocabulary):
    def program(tf):
        forms = [
            ((tf.string, 0, tf.int64, -1), {"value_index_offset": 3}),
            ((tf.int64, -1, tf.string, -2), {"vocab_size": 2}),
            ((tf.int64, 1, tf.float32, 2), {}),
        ]
        initializers = [tf.lookup.TextFileInitializer(vocabulary, *args, **options) for args, options in forms]
        return [entries(tf.lookup.StaticHashTable(x, tf.zeros([], x.value_dtype))) for x in initializers]

    assert_same(program, tensorflow)


def words_in(tf, path, data):
    path.write_bytes(data)
    initializer = tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1)
    words, numbers = tf.lookup.StaticHashTable(initializer, -1).export()
    return words.numpy()[numbers.numpy().argsort()].tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_vocabularies_as_editors_save_them(tmp_path, caplog, encoding, end):
    for last_ends in range(3):
        data = (end.join(["ant", "b e", "çat"]) + end * last_ends).encode(encoding)
        assert words_in(rillet, tmp_path / f"{last_ends}", data) == [b"ant", b"b e", "çat".encode()]
    assert not caplog.text


@pytest.mark.parametrize("text", ["a\rx\nb\n", "a\n\r\r\nb\n", "a\na \n \n", "\ufeff\na\n", "\ufeffa\nb\na\n"])
def test_odd_words_that_are_meant_stay(tensorflow, tmp_path, caplog, text):
    mine, theirs = (words_in(tf, tmp_path / "words", text.encode()) for tf in (rillet, tensorflow))
    assert mine == theirs and not caplog.text


def test_a_trailing_space_stays_and_is_named(tmp_path, caplog):
    assert words_in(rillet, tmp_path / "words", b"a\nb \n") == [b"a", b"b "]
    assert "line 2" in caplog.text and "white space" in caplog.text


def test_mutable_tables(tensorflow):
    def program(tf):
        scalars = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
        vectors = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, [0, -1])
        scalars.insert(["a", "b", "c", "a"], [1.0, 2.0, 3.0, 4.0])
        scalars.remove(tf.constant(["b", "z"]))
        keys = tf.constant([[7], [8]], tf.int64)
        vectors.insert([8, 9], [[1, 2], [3, 4]])
        found = scalars.lookup(tf.constant(["a", "b"]), dynamic_default_values=tf.constant([8.0, 9.0]))
        return found, entries(scalars), scalars.size(), tf.function(vectors.lookup)(keys), entries(vectors)

    assert_same(program, tensorflow)


@pytest.mark.parametrize("keys", [np.array([3, 11, 19, -4]), np.arange(8).reshape(4, 2), harness.strings(list("abcd"))])
def test_dense_tables_export_buckets_that_both_can_import(tensorflow, keys):
    def table_in(tf):
        empty, deleted = (
            np.full(keys.shape[1:], x, keys.dtype) for x in ([b"", b"-"] if keys.dtype == object else [-1, -2])
        )
        return tf.lookup.experimental.DenseHashTable(tf.as_dtype(keys.dtype), tf.float32, -1.0, empty, deleted, 4)

    for writer, reader in (rillet, tensorflow), (tensorflow, rillet):
        written, read = table_in(writer), table_in(reader)
        written.insert(keys, [1.0, 2.0, 3.0, 4.0])
        written.remove(writer.constant(keys[1:2]))
        buckets, values = (part.numpy() for part in written.export())
        reader.raw_ops.LookupTableImportV2(table_handle=read.resource_handle, keys=buckets, values=values)
        assert read.lookup(keys).numpy().tolist() == [1, -1, 3, 4]


def test_anonymous_tables(tensorflow):
    def program(tf):
        raw, types, keys = tf.raw_ops, {"key_dtype": tf.int64, "value_dtype": tf.int64}, np.array([1, 2])
        static = raw.AnonymousHashTable(**types)
        raw.InitializeTableV2(table_handle=static, keys=keys, values=keys)
        tables = [
            (raw.AnonymousMutableHashTable(**types), keys),
            (raw.AnonymousMutableHashTableOfTensors(**types, value_shape=[1]), keys[:, None]),
            (
                raw.AnonymousMutableDenseHashTable(
                    empty_key=np.int64(8), deleted_key=np.int64(9), value_dtype=tf.int64
                ),
                keys,
            ),
        ]
        for table, values in tables:
            raw.LookupTableInsertV2(table_handle=table, keys=keys, values=values)
        return [
            raw.LookupTableFindV2(table_handle=x, keys=keys + 1, default_value=v[0])
            for x, v in [*tables, (static, keys)]
        ]

    assert_same(program, tensorflow)


def test_the_oldest_ops_run_in_a_session(tensorflow, vocabulary):
    def program(tf):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            raw, types = tf.raw_ops, {"key_dtype": tf.string, "value_dtype": tf.int64}
            tables = [raw.HashTable(**types), raw.HashTable(**types), raw.MutableHashTable(**types)]
            vectors, entry = (
                raw.MutableHashTableOfTensors(**types, value_shape=[2]),
                {"keys": ["bee"], "values": np.array([5])},
            )
            session.run(raw.InitializeTable(table_handle=tables[0], **entry))
            session.run(
                raw.InitializeTableFromTextFile(table_handle=tables[1], filename=vocabulary, key_index=0, value_index=1)
            )
            session.run(raw.LookupTableInsert(table_handle=tables[2], **entry))
            session.run(raw.LookupTableImport(table_handle=vectors, keys=["x"], values=np.array([[1, 2]])))
            public = tf.compat.v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(**entry), 0)
            session.run(tf.compat.v1.tables_initializer())
            found = [raw.LookupTableFind(table_handle=x, keys=["bee", "z"], default_value=np.int64(0)) for x in tables]
            exported = raw.LookupTableExport(table_handle=vectors, Tkeys=tf.string, Tvalues=tf.int64)
            return session.run(
                [found, *exported, raw.LookupTableSize(table_handle=tables[1]), public[tf.constant(["bee"])]]
            )

    assert_same(program, tensorflow)


def test_misuse_is_refused(vocabulary):
    lookup, raw, errors = rillet.lookup, rillet.raw_ops, rillet.errors
    with pytest.raises(errors.FailedPreconditionError, match="not initialized"):
        raw.LookupTableFindV2(raw.HashTableV2(key_dtype="int32", value_dtype="int32"), [1], 0)
    with pytest.raises(errors.FailedPreconditionError, match="two different values"):
        lookup.StaticHashTable(lookup.KeyValueTensorInitializer([1, 1], [2, 3]), 0)
    with pytest.raises(errors.InvalidArgumentError, match="has 3 lines"):
        lookup.StaticHashTable(lookup.TextFileInitializer(vocabulary, "string", 0, "int64", -1, vocab_size=4), 0)
    with pytest.raises(errors.InvalidArgumentError, match="no column 3"):
        lookup.StaticHashTable(lookup.TextFileInitializer(vocabulary, "string", 3, "int64", -1), 0)
    table = lookup.experimental.DenseHashTable("int64", "int64", 0, empty_key=-1, deleted_key=-2)
    with pytest.raises(errors.InvalidArgumentError, match="cannot be used as keys"):
        table.insert([-1], [1])
    with pytest.raises(errors.InvalidArgumentError, match=r"shape \[2\]"):
        table.insert([1, 2], [1])
    with pytest.raises(TypeError, match="keys are int64"):
        table.lookup(rillet.constant("a"))


@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 9), max_size=6))))
def test_a_mutable_table_acts_as_a_dict(steps):
    table, model = rillet.lookup.experimental.MutableHashTable("int32", "int32", -1), {}
    for number, (inserting, keys) in enumerate(steps):
        if inserting:
            table.insert(keys, [number] * len(keys))
            model.update(dict.fromkeys(keys, number))
        else:
            table.remove(keys)
            model = {key: value for key, value in model.items() if key not in keys}
    assert table.lookup(list(range(10))).numpy().tolist() == [model.get(key, -1) for key in range(10)]
    assert table.size() == len(model)
