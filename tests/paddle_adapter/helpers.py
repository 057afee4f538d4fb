"""Small tools for the Paddle tests."""

import paddle

from tests.contract.kit import PADDLE, count, words

__all__ = ["count", "function", "net", "weight", "words"]

net, function, weight = PADDLE.net, PADDLE.function, PADDLE.weight


def ints(values):
    return paddle.to_tensor(values, "int64")
