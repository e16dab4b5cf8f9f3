"""TensorFlow 1 training programs, each run by both libraries."""

import numpy as np
import pytest

import rillet

RANDOM = np.random.default_rng(0)
X, IMAGES = RANDOM.normal(size=(16, 4)).astype(np.float32), RANDOM.normal(size=(16, 6, 6, 1)).astype(np.float32)
LABELS, IDS = RANDOM.integers(3, size=16), RANDOM.integers(7, size=(16, 3))


@pytest.fixture
def agree(tensorflow):
    def agree(program, graph=True):
        results = []
        for tf in rillet.compat.v1, tensorflow.compat.v1:
            with tf.Graph().as_default() if graph else tf.name_scope(None, ""):
                results.append(tf.nest.flatten(program(tf)))
        for mine, theirs in zip(*results, strict=True):
            if isinstance(theirs, str | bytes | None):
                assert mine == theirs
            else:
                np.testing.assert_allclose(mine, theirs, rtol=2e-4, atol=2e-6, strict=True)

    return agree


def session(tf):
    sess = tf.Session(config=tf.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}}))
    sess.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
    return sess


def state(tf, sess):
    return [(variable.name, value) for variable, value in zip(tf.global_variables(), sess.run(tf.global_variables()))]


OPTIMIZERS = {
    "descent": lambda train, step: train.GradientDescentOptimizer(train.exponential_decay(0.1, step, 2, 0.5)),
    "momentum": lambda train, step: train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
    "adam": lambda train, step: train.AdamOptimizer(0.1),
    "adagrad": lambda train, step: train.AdagradOptimizer(0.1),
    "adadelta": lambda train, step: train.AdadeltaOptimizer(1.0, epsilon=1e-3),
    "rmsprop": lambda train, step: train.RMSPropOptimizer(0.1, momentum=0.5),
    "centered": lambda train, step: train.RMSPropOptimizer(0.1, centered=True),
    "ftrl": lambda train, step: train.FtrlOptimizer(0.5, -0.5, 0.2, 0.01, 0.1, linear_name="L", beta=0.1),
    "proximal": lambda train, step: train.ProximalGradientDescentOptimizer(0.1, 0.01, 0.1),
    "proximal_adagrad": lambda train, step: train.ProximalAdagradOptimizer(0.1, 0.2, 0.01, 0.1),
    "dual": lambda train, step: train.AdagradDAOptimizer(0.5, step, 0.1, 0.001, 0.01),
}


@pytest.mark.parametrize("graph", [True, False])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(agree, name, graph):
    def program(tf):
        table, w = tf.Variable(X[:8], name="table"), tf.Variable(X[8:12, :3], name="w")
        step = tf.train.get_or_create_global_step() if graph else tf.Variable(0, False, dtype=tf.int64)
        optimizer = OPTIMIZERS[name](tf.train, step)

        def loss():
            return tf.losses.sparse_softmax_cross_entropy(LABELS, tf.nn.embedding_lookup(table, IDS[:, 0]) @ w)

        if not graph:
            for _ in range(3):
                optimizer.minimize(loss, step)
            slots = [optimizer.get_slot(table, name) for name in optimizer.get_slot_names()]
            return len(optimizer.variables()), [each.numpy() for each in [table, w, step, *slots]]
        train = optimizer.minimize(value := loss(), step)
        sess = session(tf)
        losses = [(sess.run(value), sess.run(train)) for _ in range(3)]
        return losses, state(tf, sess), optimizer.get_slot_names(), [each.name for each in optimizer.variables()]

    agree(program, graph)


def test_optimizer_in_a_traced_function():
    def run(wrap):
        w, optimizer = rillet.Variable(X[:4]), rillet.compat.v1.train.AdamOptimizer(0.1)
        step = wrap(lambda x: optimizer.minimize(lambda: rillet.reduce_sum(rillet.square(x @ w)), var_list=[w]))
        for rows in 4, 4, 5:
            step(rillet.constant(X[:rows]))
        return w.numpy()

    np.testing.assert_allclose(run(rillet.function), run(lambda function: function), rtol=1e-5, atol=1e-6)


def dense(tf, x, units, seed):
    with tf.variable_scope(None, "dense"):
        w = tf.get_variable("w", [x.shape[-1], units], initializer=tf.glorot_uniform_initializer(seed))
        bias = tf.get_variable("b", [units], initializer=tf.constant_initializer(0.1), regularizer=tf.no_regularizer)
        return tf.nn.xw_plus_b(x, w, bias)


def test_convolutional_network_with_averages(agree):
    def program(tf):
        x, y = tf.placeholder(tf.float32, [None, 6, 6, 1]), tf.placeholder(tf.int64, [None])
        with tf.variable_scope("net", regularizer=lambda w: 0.01 * tf.nn.l2_loss(w)):
            kernel = tf.Variable(tf.truncated_normal([3, 3, 1, 4], stddev=0.3, seed=1))
            hidden = tf.nn.relu(tf.nn.conv2d(x, kernel, [1] * 4, "SAME") + tf.Variable(tf.constant(0.1, shape=[4])))
            hidden = tf.reshape(tf.nn.max_pool(hidden, [1, 2, 2, 1], [1, 2, 2, 1], "SAME"), [-1, 36])
            logits = dense(tf, tf.tanh(dense(tf, hidden, 8, 2)), 3, 3)
        tf.losses.softmax_cross_entropy(tf.one_hot(y, 3), logits, label_smoothing=0.1)
        loss, step = tf.losses.get_total_loss(), tf.train.create_global_step()
        optimizer = tf.train.MomentumOptimizer(tf.train.piecewise_constant(step, [1, 3], [0.1, 0.05, 0.01]), 0.9)
        grads, variables = zip(*optimizer.compute_gradients(loss))
        averages = tf.train.ExponentialMovingAverage(0.9, step)
        with tf.control_dependencies(
            [optimizer.apply_gradients(zip(tf.clip_by_global_norm(grads, 0.5)[0], variables), step)]
        ):
            train = averages.apply(tf.trainable_variables())
        accuracy, update = tf.metrics.accuracy(y, tf.argmax(logits, 1))
        sess, feeds = session(tf), {x: IMAGES, y: LABELS}
        losses = [(sess.run([loss, update], feeds), sess.run(train, feeds)) for _ in range(5)]
        return losses, sess.run(accuracy), state(tf, sess), sorted(averages.variables_to_restore())

    agree(program)


def recurrent(tf, ids):
    table = tf.get_variable("table", [7, 4], initializer=tf.random_uniform_initializer(-1, 1, 1))

    def step(position, hidden):
        with tf.variable_scope("cell"):
            w = tf.get_variable("w", [8, 4], initializer=tf.orthogonal_initializer(seed=2))
        return position + 1, tf.tanh(tf.concat([tf.gather(table, ids[:, position]), hidden], 1) @ w)

    _, hidden = tf.while_loop(lambda position, _: position < 3, step, [0, tf.zeros([16, 4])])
    hidden = tf.cond(tf.reduce_sum(ids) > 0, lambda: hidden + table[0], lambda: hidden)
    return tf.identity(dense(tf, hidden + tf.gather(table, ids[:, 0]), 3, 3), "logits")


def test_recurrent_network(agree):
    def program(tf):
        ids = tf.placeholder(tf.int32, [16, 3])
        loss = tf.losses.sparse_softmax_cross_entropy(LABELS, recurrent(tf, ids))
        train = tf.train.RMSPropOptimizer(0.05).minimize(loss)
        sess = session(tf)
        return [(sess.run(loss, {ids: IDS}), sess.run(train, {ids: IDS})) for _ in range(4)], state(tf, sess)

    agree(program)


def test_frozen_graph_runs_in_both(tensorflow):
    tf = rillet.compat.v1
    with tf.Graph().as_default() as graph:
        logits = recurrent(tf, tf.placeholder(tf.int32, [16, 3], "ids"))
        tf.train.AdamOptimizer().minimize(tf.reduce_sum(logits))
        sess = session(tf)
        expected = sess.run(logits, {"ids:0": IDS})
        frozen = tf.graph_util.convert_variables_to_constants(sess, graph.as_graph_def(), ["logits"])
        with pytest.raises(ValueError, match="Cannot freeze"):
            tf.graph_util.convert_variables_to_constants(sess, graph.as_graph_def(), ["Adam"])
    assert not [node for node in frozen.node if "Var" in node.op or "Adam" in node.name]
    for tf in rillet.compat.v1, tensorflow.compat.v1:
        with tf.Graph().as_default():
            slim = rillet.compat.v1.graph_util.remove_training_nodes(frozen, ["logits"])
            tf.import_graph_def(tf.GraphDef.FromString(slim.SerializeToString()), name="")
            np.testing.assert_allclose(tf.Session().run("logits:0", {"ids:0": IDS}), expected, rtol=1e-5, atol=1e-6)


def test_an_imported_graph_of_reference_variables_trains(v1, tmp_path):
    w = v1.Variable(X[:8], name="w")
    v1.reduce_sum(v1.square(v1.gather(w, IDS) - 1), name="loss")
    v1.train.export_meta_graph(str(tmp_path / "model.meta"))

    def program(tf):
        with tf.Graph().as_default() as graph:
            tf.train.import_meta_graph(str(tmp_path / "model.meta"))
            loss = graph.get_tensor_by_name("loss:0")
            steps = [tf.train.AdamOptimizer(0.1).minimize(loss), tf.train.AdagradOptimizer(0.1).minimize(loss)]
            sess = session(tf)
            for step in steps * 2:
                sess.run(step)
            return sess.run(loss)

    np.testing.assert_allclose(program(rillet.compat.v1), program(v1), rtol=1e-5)


def test_variable_scopes(agree):
    def program(tf):
        found = []

        def get(name, *args, **kwargs):
            try:
                found.append(tf.get_variable(name, *args, **kwargs).name)
            except ValueError:
                found.append("refused")
            found.append(tf.no_op("here").name)

        with tf.name_scope("ignored"), tf.variable_scope("a", initializer=tf.ones_initializer) as a:
            for shape in [2], [2]:
                get("v", shape)
            get("unshaped")
            get("value", initializer=[1, 2])
            with tf.variable_scope("b", dtype=tf.float64) as b:
                get("v", [], trainable=False, collections=["variables", "mine"])
        for reuse in True, tf.AUTO_REUSE:
            with tf.variable_scope("a", reuse=reuse), tf.variable_scope("", reuse=False):
                found.append(tf.get_variable_scope().name)
            with tf.variable_scope("other"), tf.variable_scope(a, reuse=reuse):
                for name, shape in ("v", None), ("v", [3]), ("new", [1]):
                    get(name, shape)
        doubled = tf.Variable(2.0, name="doubled")
        with tf.variable_scope(b, custom_getter=lambda getter, name, **kwargs: getter(name + "_custom", **kwargs)):
            get("w", [1])
        for _ in range(2):
            layer = tf.make_template("layer", lambda x: dense(tf, dense(tf, x, 4, 1), 2, 2))
            found += [layer(tf.constant(X)).shape[1], layer(tf.constant(X)).shape[1], [v.name for v in layer.variables]]
        names = [v.name for key in ("trainable_variables", "mine") for v in tf.get_collection(key)]
        return found, names, b.original_name_scope, doubled.name, state(tf, session(tf))

    agree(program)


def test_eager_templates_and_wrapped_functions_keep_their_variables():
    tf = rillet.compat.v1
    layer = tf.make_template("eager", lambda x: x @ tf.get_variable("w", [4, 2]))
    assert np.array_equal(layer(X), layer(X)) and len(layer.trainable_variables) == 1

    def model():
        w = tf.get_variable("w", initializer=1.0)
        with tf.control_dependencies([tf.train.GradientDescentOptimizer(0.25).minimize(w * w)]):
            return w.read_value()

    for _ in range(2):
        step = tf.wrap_function(model, [])
        assert [float(step()), float(step())] == [0.5, 0.25]


def test_each_seeded_node_has_its_own_stream(agree):
    def program(tf):
        size = tf.placeholder(tf.int32, [])
        draws = [tf.random_normal([size, 2], seed=1), tf.random_normal([3], seed=1), tf.random_shuffle(X, seed=1)]
        sess = session(tf)
        return [sess.run(fetches, {size: 3}) for fetches in (draws, draws[1], draws)]

    agree(program)


def test_a_variable_may_start_from_others():
    tf = rillet.compat.v1
    with tf.Graph().as_default():
        first = tf.Variable(tf.random_normal([3]))
        third = tf.Variable(tf.Variable(first * 2) + first)
        np.testing.assert_allclose(*session(tf).run([third, first * 3]), rtol=1e-6)


def test_monitored_training_resumes_in_either_library(tensorflow, tmp_path):
    def train(tf, folder, last_step):
        with tf.Graph().as_default():
            loss = tf.losses.mean_squared_error(X[:, :2], dense(tf, tf.constant(X), 2, 1))
            update = tf.train.AdamOptimizer(0.1).minimize(loss, tf.train.get_or_create_global_step())
            hooks = [tf.train.StopAtStepHook(last_step=last_step), tf.train.NanTensorHook(loss)]
            hooks.append(tf.train.LoggingTensorHook({"loss": loss}, every_n_iter=2))
            options = {"hooks": hooks, "save_summaries_steps": None, "log_step_count_steps": None}
            with tf.train.MonitoredTrainingSession(checkpoint_dir=str(folder), **options) as sess:
                while not sess.should_stop():
                    sess.run(update)
        return tf.train.load_variable(str(folder), "dense/w")

    for tf, last_step in (rillet, 2), (tensorflow, 4), (rillet, 6):
        resumed = train(tf.compat.v1, tmp_path / "mixed", last_step)
    np.testing.assert_allclose(resumed, train(rillet.compat.v1, tmp_path / "whole", 6), rtol=1e-4)


def test_object_checkpoints_restore_slots_when_they_are_made(tensorflow, tmp_path):
    def train(tf, path):
        w, optimizer = tf.Variable(X[0]), tf.compat.v1.train.AdamOptimizer(0.1)
        generator = tf.random.Generator.from_seed(1)
        checkpoint = tf.train.Checkpoint(w=w, optimizer=optimizer, generator=generator)
        status = checkpoint.restore(path)
        optimizer.minimize(lambda: tf.reduce_sum(w * generator.normal([4])))
        assert path is None or status.assert_consumed()
        return checkpoint.save(str(tmp_path / tf.__name__)), w.numpy()

    theirs, mine = (train(tf, None)[0] for tf in (tensorflow, rillet))
    np.testing.assert_allclose(train(rillet, theirs)[1], train(tensorflow, mine)[1], rtol=1e-5)


def test_variable_creators(agree):
    def program(tf):
        def renamed(suffix):
            return tf.variable_creator_scope(
                lambda create, **kwargs: create(**kwargs | {"name": kwargs["name"] + suffix})
            )

        with renamed("_outer"), renamed("_inner"):
            return tf.Variable(1, name="v").name, tf.get_variable("w", [1]).name

    agree(program)


def test_schedules_and_debiased_averages(agree):
    def program(tf):
        train, step = tf.train, tf.placeholder(tf.int64, [])
        rates = [
            *(
                decay(0.1, step, 4, 0.5, stairs)
                for decay in (train.natural_exp_decay, train.inverse_time_decay)
                for stairs in (0, 1)
            ),
            *(train.polynomial_decay(0.1, step, 4, 0.01, 2.0, cycle) for cycle in (False, True)),
            *(train.cosine_decay_restarts(0.1, step, 4, longer, 0.5, 0.1) for longer in (1.0, 2.0)),
            train.cosine_decay(0.1, step, 7, 0.2),
            train.linear_cosine_decay(0.1, step, 7),
        ]
        averages = train.ExponentialMovingAverage(0.8, zero_debias=True)
        update = averages.apply([tf.identity(rates[0], "rate")])
        sess = session(tf)
        return [sess.run([rates, update], {step: count}) for count in (0, 3, 5, 14)], state(tf, sess)

    agree(program)


def test_losses(agree):
    def program(tf):
        labels, chances, weights = (X > 0).astype(np.float32), 1 / (1 + np.exp(-X[::-1])), X[:, :1].clip(0)
        names = "absolute_difference mean_squared_error huber_loss log_loss hinge_loss sigmoid_cross_entropy"
        results = [
            getattr(tf.losses, name)(labels, tf.constant(chances), weights, reduction=reduction)
            for name in names.split()
            for reduction in tf.losses.Reduction.all()
        ]
        results += [tf.losses.cosine_distance(labels, chances, 1), tf.losses.mean_squared_error(X, X + 1, 0.0)]
        with pytest.raises(ValueError):
            tf.losses.mean_squared_error(X, X, X[0])
        return [result.numpy() for result in results]

    agree(program, graph=False)


def test_metrics(agree):
    def program(tf):
        labels, chances, weights = (tf.placeholder(tf.float32, [None]) for _ in range(3))
        metrics, pair = tf.metrics, (labels, chances)
        pairs = [
            *(
                getattr(metrics, name)(labels, tf.round(chances), weights)
                for name in ("precision", "recall", "true_negatives")
            ),
            *(
                metrics.auc(*pair, weights, 20, curve=curve, summation_method=method)
                for curve in ("ROC", "PR")
                for method in ("trapezoidal", "careful_interpolation", "minoring")
            ),
            metrics.precision_at_thresholds(*pair, [0.3, 0.6]),
            metrics.root_mean_squared_error(*pair, weights),
            metrics.mean_absolute_error(*pair),
            metrics.percentage_below(chances, 0.4),
            metrics.mean_iou(labels, tf.round(chances), 3, weights),
        ]
        values, updates = map(list, zip(*pairs))
        sess = session(tf)
        batches = [
            {labels: x[:, 0] > 0, chances: 1 / (1 + np.exp(-x.sum(1))), weights: abs(x[:, 1])} for x in (X[:7], X[7:])
        ]
        return [sess.run(updates, batch) for batch in batches], sess.run(values)

    agree(program)


def test_old_signatures(agree):
    def program(tf):
        x = tf.constant([1.0, 2, 3], shape=[2, 3])
        return session(tf).run([
            tf.to_int32(x), tf.transpose(x, [1, 0], "name"), tf.norm(x, axis=1, keep_dims=True),
            tf.batch_gather(x, [[0], [2]]), tf.cond(x[0, 0] > 0, lambda: [x], lambda: [-x]),
            tf.while_loop(lambda i: i < 5, lambda i: i + 2, [0]) + 1, tf.count_nonzero(x - 3, reduction_indices=1),
            tf.tuple([x, -x]), tf.zeros_like(tensor=x), tf.assert_less(x, 4.0, [x], message="large"),
            tf.size(tf.report_uninitialized_variables([tf.Variable(0, collections=[])])),
        ])  # fmt: skip

    agree(program)
