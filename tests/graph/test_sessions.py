import collections
import threading

import numpy as np
import pytest

import rillet as tf

v1 = tf.compat.v1
Point = collections.namedtuple("Point", "x y")


@pytest.fixture
def session():
    with v1.Session(graph=tf.Graph()) as session:
        yield session


def test_fetches_keep_their_nesting(session):
    a, text = tf.constant([1, 2], name="a"), tf.constant("text")
    nested = {"list": [a, "a:0", tf.no_op()], "point": Point(text, (tf.constant(1.5),)), "named": "a"}
    for _ in range(2):
        got = session.run(nested)
        assert list(got) == list(nested) and got["named"] is None
        assert [np.asarray(value).tolist() for value in got["list"]] == [[1, 2], [1, 2], None]
        assert got["point"] == Point(b"text", (1.5,)) and type(got["point"].y[0]) is np.float32
    assert type(session.run(collections.OrderedDict(a=a))) is collections.OrderedDict
    assert session.run([]) == []


def test_results_and_feeds_are_the_callers_own(session):
    x, constant, variable = v1.placeholder(tf.float32, [2]), tf.constant([1.0, 2.0]), tf.Variable([0.0, 0.0])
    fed = np.array([3, 4], np.float32)
    session.run(variable.assign(x), {x: fed})
    for result in session.run([constant, variable, x], {x: fed}):
        result[:] = -1
    assert fed.tolist() == [3, 4]
    fed[:] = -2
    assert np.array(session.run([constant, variable])).tolist() == [[1, 2], [3, 4]]


def test_any_tensor_can_be_fed(session):
    x, size = v1.placeholder(tf.float32, [None], name="x"), tf.constant(2)
    middle = x * 2
    y = middle + tf.cast(size, tf.float32)
    assert session.run(y, {middle: [1, 2], size: 5}).tolist() == [6, 7]
    assert session.run(y, {(x, size): ([1], 0)}).tolist() == [2]
    assert session.run(y, {"x:0": np.arange(6.0)[::3]}).tolist() == [2, 8]
    assert session.run(tf.group(x, y), {x: [1]}) is None


def test_mistakes_are_named(session):
    x, other = v1.placeholder(tf.float32, [2], name="pixels"), v1.placeholder(tf.int32, name="other")
    with tf.Graph().as_default():
        foreign = tf.constant(1)
    session.run(x, {x: np.zeros(2, np.float32)})
    for error, text, fetch, feeds in [
        (tf.errors.InvalidArgumentError, "'pixels:0'.*'other:0'", [x + 1, other], None),
        (ValueError, r"\(3,\).*\(2,\)", x, {x: np.zeros(3, np.float32)}),
        (ValueError, "float32", x, {x: ["a", "b"]}),
        (TypeError, "other:0", other, {other: 2**40}),
        (TypeError, "NumPy array", x, {x: x}),
        (TypeError, "Similar names: 'pixels'", x, {"pixel:0": 1}),
        (TypeError, "operation:index", x, {"pixels": 1}),
        (ValueError, "Similar names: 'pixels'", "pixel:0", None),
        (ValueError, "another graph", foreign, None),
        (TypeError, "NoneType", [None], None),
        (TypeError, "dictionary", x, [1, 2]),
    ]:
        with pytest.raises(error, match=text):
            session.run(fetch, feeds)


def test_each_session_has_its_own_state(session):
    variable, random = tf.Variable(1), tf.random.uniform([3], seed=1)
    session.run(variable.initializer)
    other = v1.Session()
    with pytest.raises(tf.errors.FailedPreconditionError, match="Variable"):
        other.run(variable)
    first = session.run(random)
    assert (other.run(random) == first).all() and (session.run(random) != first).any()


def test_closing_and_resetting(session):
    x, other = tf.constant(1), v1.Session(config=v1.ConfigProto(allow_soft_placement=True))
    assert other.run(x) == session.run(x)
    other.close()
    with pytest.raises(RuntimeError, match="closed"):
        other.run(x)
    v1.Session.reset("", ["some"])
    with pytest.raises(tf.errors.CancelledError):
        session.run(x)
    with pytest.raises(tf.errors.NotFoundError):
        v1.Session.reset("nowhere")


def test_default_sessions():
    with tf.Graph().as_default():
        x = tf.constant(3)
        with pytest.raises(ValueError, match="session"):
            x.eval()
        session = v1.InteractiveSession()
        assert x.eval() == 3 and v1.get_default_session() is session
        session.close()
        assert v1.get_default_session() is None


def test_a_callable(session):
    x = v1.placeholder(tf.int32)
    assert session.make_callable([x + 1], [x])(2) == [3]


def test_threads_share_a_session(session):
    x = v1.placeholder(tf.int32, [None])
    y, results = tf.reduce_sum(x), {}

    def work(size):
        results[size] = {int(session.run(y, {x: np.ones(size, np.int32)})) for _ in range(50)}

    threads = [threading.Thread(target=work, args=(size,)) for size in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {1: {1}, 2: {2}, 3: {3}}


def test_a_partial_run(session):
    a, b = v1.placeholder(tf.int32), v1.placeholder(tf.int32)
    first = a + 2
    second = first + b
    handle = session.partial_run_setup([first, second], [a, b])
    refused = pytest.raises(tf.errors.InvalidArgumentError)
    with refused:
        session.partial_run(handle, second, {a: 1})
    assert session.partial_run(handle, first, {a: 1}) == 3
    for fetch, feeds in (first, None), (second, {a: 1, b: 4}), (a, None), (second, {b: 4, first: 1}):
        with refused:
            session.partial_run(handle, fetch, feeds)
    assert session.partial_run(handle, second, {b: 4}) == 7
    with refused:
        session.partial_run(handle, [])


def test_a_partial_run_has_each_effect_once(session):
    counter, random, b = tf.Variable(0.0), tf.random.uniform([]), v1.placeholder(tf.float32)
    counted = counter.assign_add(1.0)
    first, second = random + counted, random + counted + b
    session.run(counter.initializer)
    handle = session.partial_run_setup([first, second], [b])
    assert session.partial_run(handle, first) == session.partial_run(handle, second, {b: 0})
    assert session.run(counter) == 1


@pytest.mark.parametrize(("containers", "spared"), [([], {"kept"}), (["kept"], {"plain"}), (["kept", ""], set())])
def test_a_reset_releases_the_named_containers(session, containers, spared):
    tf.Variable(1, name="plain")
    with v1.container("kept"):
        tf.Variable(1, name="kept")
    session.run(v1.global_variables_initializer())
    v1.Session.reset("", containers)
    assert {entry[-1].name for entry in session.resources.everything()} == spared
