"""Programs that users write. Each is written once, over the few functions in which the libraries differ."""

import functools
import itertools
import math
from types import SimpleNamespace

import numpy as np
from rows import THREADS, Row, like_tensorflow


def normal(*shape, scale=1.0):
    return (np.random.default_rng(sum(shape)).standard_normal(shape) * scale).astype(np.float32)


def layers(*widths):
    pairs = itertools.pairwise(widths)
    return [array for a, b in pairs for array in (normal(a, b, scale=a**-0.5), normal(b, scale=0.1))]


def adam(library, step):
    rate = 1e-3 * library.sqrt(1 - 0.999**step) / (1 - 0.9**step)

    def update(weight, gradient, mean, variance):
        mean, variance = mean * 0.9 + gradient * 0.1, variance * 0.999 + gradient * gradient * 0.001
        return weight - rate * mean / (library.sqrt(variance) + 1e-7), mean, variance

    return update


def tensorflow_library(tf, function=None):
    def trainer(loss, weights, batch):
        weights, batch = [tf.Variable(w) for w in weights], [tf.constant(x) for x in batch]
        means, variances = ([tf.Variable(tf.zeros_like(w)) for w in weights] for _ in range(2))
        count = tf.Variable(0.0)

        def step(*batch):
            with tf.GradientTape() as tape:
                value = loss(library, weights, *batch)
            update = adam(library, count.assign_add(1.0))
            for weight, gradient, mean, variance in zip(
                weights, tape.gradient(value, weights, unconnected_gradients="zero"), means, variances
            ):
                for variable, new in zip((weight, mean, variance), update(weight, gradient, mean, variance)):
                    variable.assign(new)
            return value

        step = library.compile(step)
        return lambda: step(*batch).numpy()

    def derivative(f):
        def slope(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = f(x)
            return tape.gradient(y, x)

        return slope

    def loop(body, state, count):
        return tf.while_loop(
            lambda i, _: i < count, lambda i, s: (i + 1, body(i, s)), (0, state), maximum_iterations=count
        )[1]

    library = SimpleNamespace(
        tensor=tf.constant, numpy=lambda x: x.numpy(), compile=function or (lambda f: f), accepts_numpy=True,
        relu=tf.nn.relu, tanh=tf.tanh, sigmoid=tf.sigmoid, exp=tf.exp, sqrt=tf.sqrt, gelu=tf.nn.gelu,
        softmax=tf.nn.softmax, log_softmax=tf.nn.log_softmax, sum=tf.reduce_sum, mean=tf.reduce_mean,
        reshape=tf.reshape, transpose=tf.transpose, split=lambda x, n: tf.split(x, n, -1),
        conv=lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), pool=lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"),
        trainer=trainer, derivative=derivative, loop=loop,
    )  # fmt: skip
    return library


def jax_library(compiled):
    import jax
    import jax.numpy as jnp

    def trainer(loss, weights, batch):
        weights, batch = [jnp.array(w) for w in weights], [jnp.array(x) for x in batch]
        state = [(weights, *([jnp.zeros_like(w) for w in weights] for _ in range(2)), jnp.float32(0))]

        def step(state, *batch):
            weights, means, variances, count = state
            value, gradients = jax.value_and_grad(lambda weights: loss(library, weights, *batch))(weights)
            new = map(adam(library, count + 1), weights, gradients, means, variances)
            return value, (*map(list, zip(*new)), count + 1)

        step = jax.jit(step, donate_argnums=0) if compiled else step

        def run():
            value, state[0] = step(state[0], *batch)
            return np.asarray(value)

        return run

    def conv(x, w):
        return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    def pool(x):
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    library = SimpleNamespace(
        tensor=jnp.array, numpy=np.asarray, compile=jax.jit if compiled else lambda f: f, accepts_numpy=True,
        relu=jax.nn.relu, tanh=jnp.tanh, sigmoid=jax.nn.sigmoid, exp=jnp.exp, sqrt=jnp.sqrt,
        gelu=functools.partial(jax.nn.gelu, approximate=False), softmax=jax.nn.softmax, log_softmax=jax.nn.log_softmax,
        sum=jnp.sum, mean=jnp.mean, reshape=jnp.reshape, transpose=jnp.transpose,
        split=lambda x, n: jnp.split(x, n, -1),
        conv=conv,
        pool=pool, trainer=trainer, derivative=lambda f: jax.grad(lambda x: f(x).sum()),
        loop=lambda body, state, count: jax.lax.fori_loop(0, count, body, state),
    )  # fmt: skip
    return library


def torch_library(compiled):
    import torch
    from torch.nn import functional

    torch.set_num_threads(THREADS)

    def trainer(loss, weights, batch):
        weights, batch = [torch.tensor(w, requires_grad=True) for w in weights], [torch.tensor(x) for x in batch]
        optimizer = torch.optim.Adam(weights, 1e-3, eps=1e-7, fused=True)
        forward = library.compile(functools.partial(loss, library, weights))

        def step():
            optimizer.zero_grad()
            value = forward(*batch)
            value.backward()
            optimizer.step()
            return value.detach().numpy()

        return step

    def derivative(f):
        def slope(x):
            x = x if x.requires_grad else x.detach().requires_grad_()
            return torch.autograd.grad(f(x).sum(), x, create_graph=True)[0]

        return slope

    def channels_first(f):
        return lambda x, *args: f(x.permute(0, 3, 1, 2), *args).permute(0, 2, 3, 1)

    library = SimpleNamespace(
        tensor=torch.tensor, numpy=lambda x: x.numpy(), compile=torch.compile if compiled else lambda f: f,
        accepts_numpy=False, from_numpy=torch.from_numpy,
        relu=torch.relu, tanh=torch.tanh, sigmoid=torch.sigmoid, exp=torch.exp, sqrt=torch.sqrt, gelu=functional.gelu,
        softmax=lambda x: torch.softmax(x, -1), log_softmax=lambda x: torch.log_softmax(x, -1),
        sum=torch.sum, mean=torch.mean, reshape=torch.reshape, transpose=torch.permute,
        split=lambda x, n: x.chunk(n, -1),
        conv=channels_first(lambda x, w: functional.conv2d(x, w.permute(3, 2, 0, 1), padding=w.shape[0] // 2)),
        pool=channels_first(lambda x: functional.max_pool2d(x, 2)), trainer=trainer, derivative=derivative,
        loop=lambda body, state, count: functools.reduce(lambda state, i: body(i, state), range(count), state),
    )  # fmt: skip
    return library


def row(name, program, aim, compiled=True, torch_compiles=True):
    def on_tensorflow(tf, function=None):
        return program(tensorflow_library(tf, function))

    contenders = like_tensorflow(on_tensorflow, xla=compiled)
    contenders |= {"jax": lambda: program(jax_library(compiled)), "pytorch": lambda: program(torch_library(False))}
    if compiled and torch_compiles:
        contenders["pytorch-compiled"] = lambda: program(torch_library(True))
    return Row(name, contenders, aim)


def mlp(library, weights, x, activation=None):
    for index in range(0, len(weights), 2):
        x = (activation or library.relu)(x) if index else x
        x = x @ weights[index] + weights[index + 1]
    return x


def cross_entropy(library, logits, labels):
    return -library.mean(library.sum(labels * library.log_softmax(logits), -1))


def one_hot(count, classes):
    return np.eye(classes, dtype=np.float32)[np.arange(count) % classes]


def layer_norm(library, x, scale, offset):
    centred = x - library.mean(x, -1, keepdims=True)
    return centred / library.sqrt(library.mean(centred * centred, -1, keepdims=True) + 1e-5) * scale + offset


def small_ops(library):
    a, b = library.tensor(normal(8, 8)), library.tensor(normal(8, 8, scale=0.1))
    tanh, relu, exp, total = library.tanh, library.relu, library.exp, library.sum
    return lambda: total(exp(relu(tanh((a + b) * 0.5 - b) @ b) / 3.0) * a)


def mlp_training(batch, *widths):
    def program(library):
        def loss(library, weights, x, y):
            return cross_entropy(library, mlp(library, weights, x), y)

        return library.trainer(loss, layers(*widths), [normal(batch, widths[0]), one_hot(batch, widths[-1])])

    return program


def one_row(library):
    weights, x = [library.tensor(w) for w in layers(16, 32, 32, 4)], normal(1, 16)
    predict, numpy = library.compile(lambda x: mlp(library, weights, x)), library.numpy
    return (lambda: numpy(predict(x))) if library.accepts_numpy else lambda: numpy(predict(library.from_numpy(x)))


def long_loop(library):
    matrix, start = library.tensor(normal(16, 16, scale=0.2)), library.tensor(normal(4, 16))
    run = library.compile(lambda x: library.loop(lambda i, s: s + 0.01 * (library.tanh(s @ matrix) - s), x, 1500))
    return lambda: library.numpy(run(start))


def lstm_training(library):
    steps, batch, features, width = 30, 32, 16, 64

    def loss(library, weights, x, y, zeros):
        def cell(i, state):
            h, c = state
            keep, admit, new, show = library.split(x[i] @ weights[0] + h @ weights[2] + weights[1], 4)
            c = library.sigmoid(keep) * c + library.sigmoid(admit) * library.tanh(new)
            return library.sigmoid(show) * library.tanh(c), c

        return cross_entropy(library, mlp(library, weights[3:], library.loop(cell, (zeros, zeros), steps)[0]), y)

    weights = [*layers(features, 4 * width), normal(width, 4 * width, scale=0.1), *layers(width, 10)]
    data = [normal(steps, batch, features), one_hot(batch, 10), np.zeros((batch, width), np.float32)]
    return library.trainer(loss, weights, data)


def second_derivative(library):
    def loss(library, weights, x):
        curvature = library.derivative(library.derivative(lambda x: mlp(library, weights, x, library.tanh)))(x)
        return library.mean((curvature + x) ** 2)

    return library.trainer(loss, layers(1, 32, 32, 32, 1), [normal(256, 1)])


def row_wise(library):
    x, scale, offset = (library.tensor(array) for array in (normal(4096, 768), normal(768), normal(768, scale=0.1)))
    run = library.compile(lambda x: library.softmax(library.gelu(layer_norm(library, x, scale, offset))))
    return lambda: np.asarray(run(x))


def cnn_training(library):
    def loss(library, weights, x, y):
        for kernel, bias in weights[:2], weights[2:4]:
            x = library.pool(library.relu(library.conv(x, kernel) + bias))
        return cross_entropy(library, mlp(library, weights[4:], library.reshape(x, (-1, 7 * 7 * 64))), y)

    filters = [
        normal(3, 3, 1, 32, scale=0.3),
        normal(32, scale=0.1),
        normal(3, 3, 32, 64, scale=0.06),
        normal(64, scale=0.1),
    ]
    return library.trainer(loss, filters + layers(7 * 7 * 64, 10), [normal(32, 28, 28, 1), one_hot(32, 10)])


def transformer_training(library):
    batch, length, width, heads = 16, 64, 128, 4

    def block(library, weights, x):
        def by_head(x, order):
            return library.transpose(library.reshape(x, (batch, length, heads, width // heads)), order)

        q, k, v = library.split(mlp(library, weights[:2], layer_norm(library, x, *weights[8:10])), 3)
        scores = library.softmax(by_head(q, (0, 2, 1, 3)) @ by_head(k, (0, 2, 3, 1)) / math.sqrt(width // heads))
        mixed = library.reshape(
            library.transpose(scores @ by_head(v, (0, 2, 1, 3)), (0, 2, 1, 3)), (batch, length, width)
        )
        x = x + mlp(library, weights[2:4], mixed)
        return x + mlp(library, weights[4:8], layer_norm(library, x, *weights[10:]), library.gelu)

    def loss(library, weights, x, y):
        x = block(library, weights[12:24], block(library, weights[:12], x))
        return cross_entropy(library, mlp(library, weights[24:], library.mean(x, 1)), y)

    norms = [np.ones(width, np.float32), np.zeros(width, np.float32)] * 2
    weights = [*layers(width, 3 * width), *layers(width, width), *layers(width, 4 * width, width), *norms]
    return library.trainer(loss, weights * 2 + layers(width, 10), [normal(batch, length, width), one_hot(batch, 10)])


SMALL_MLP = mlp_training(32, 64, 64, 64, 10)
ROWS = [
    row("ten small eager ops", small_ops, 1.5, compiled=False),
    row("eager training step, small MLP", SMALL_MLP, 1.2, compiled=False),
    row("traced call on one row", one_row, 3),
    row("training step with Adam, small MLP", SMALL_MLP, 5),
    row("1,500-step loop on a small state", long_loop, 5, torch_compiles=False),
    row("LSTM training step", lstm_training, 3),
    row("loss with a second derivative", second_derivative, 2, torch_compiles=False),
    row("layer norm, gelu and softmax", row_wise, 1.5),
    row("training step, wide MLP", mlp_training(256, 784, 512, 512, 10), 1.3),
    row("training step, CNN", cnn_training, 1.6),
    row("training step, Transformer", transformer_training, 1.4),
]
