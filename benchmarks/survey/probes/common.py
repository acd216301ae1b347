"""Keras's public names, and inputs that are the same in every release."""

import contextlib
import inspect
from unittest import mock

import numpy as np
import tensorflow as tf


def classes(module, base):
    """Return the module's public subclasses of `base`, by their own names."""
    members = [getattr(module, name) for name in dir(module) if not name.startswith("_")]
    found = [each for each in members if inspect.isclass(each) and issubclass(each, base)]
    return {each.__name__: each for each in found if each is not base}


def functions(module):
    """Return the module's public functions, by each of their names."""
    names = [name for name in dir(module) if name not in ("get", "serialize", "deserialize")]
    return {name: getattr(module, name) for name in names if inspect.isfunction(getattr(module, name))}


def parameters(function):
    """Return the named parameters with their defaults, which are `inspect.Parameter.empty` if required."""
    every = inspect.signature(function.__init__ if inspect.isclass(function) else function).parameters
    named = [each for each in every.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return {each.name: each.default for each in named if each.name != "self"}


def settings(function, required, choices):
    """Yield a label and arguments: the defaults, then each flag flipped and each choice made in turn."""
    own = parameters(function)
    base = {name: required[name] for name in own if name in required}
    yield "", base
    for name, default in own.items():
        flipped = [not default] if isinstance(default, bool) else []
        for value in choices.get(name, flipped):
            yield f"{name}={value!r}", {**base, name: value}


def numbers(*shape, low=-2.0, high=2.0, seed=0):
    return np.random.RandomState(seed).uniform(low, high, shape).astype("float32")


def integers(*shape, high=4, seed=0):
    return np.random.RandomState(seed).randint(0, high, shape).astype("int32")


def fix_weights(layer):
    """Give each weight values that depend on its shape alone, since their order varies by release."""
    for weight in layer.weights:
        if tf.as_dtype(weight.dtype).is_floating:
            low = 0.2 if "variance" in weight.name else -0.6
            weight.assign(tf.cast(numbers(*weight.shape, low=low, high=0.6, seed=1), weight.dtype))


def dense(value):
    return tf.sparse.to_dense(value) if isinstance(value, tf.SparseTensor) else tf.convert_to_tensor(value)


def pooled(tensors):
    """Return all of the values, sorted."""
    return np.sort(np.concatenate([[], *(np.ravel(dense(each)) for each in tensors if each is not None)]))


@contextlib.contextmanager
def fixed_draws():
    """Make an initializer's draws depend on their shape alone."""

    def uniform(shape, minval=0.0, maxval=1.0, dtype="float32", **_):
        return tf.cast(numbers(*shape, low=0.0, high=1.0), dtype) * (maxval - minval) + minval

    def normal(shape, mean=0.0, stddev=1.0, dtype="float32", **_):
        return tf.cast(numbers(*shape), dtype) * stddev + mean

    def truncated_normal(shape, mean=0.0, stddev=1.0, dtype="float32", **_):
        return normal(shape, mean, stddev / 2, dtype)

    draws = {"uniform": uniform, "normal": normal, "truncated_normal": truncated_normal}
    stateless = {f"stateless_{name}": draw for name, draw in draws.items()}
    with contextlib.ExitStack() as patches:
        for module in {tf.random, tf.compat.v2.random}:  # Keras 2 calls the second
            patches.enter_context(mock.patch.multiple(module, **draws, **stateless))
        yield
