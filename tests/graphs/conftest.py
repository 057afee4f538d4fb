from contextlib import contextmanager

import pytest


@pytest.fixture
def new_program():
    """A context in which Paddle builds a program, and after which it is eager again."""
    import paddle

    @contextmanager
    def building():
        program = paddle.static.Program()
        paddle.enable_static()
        try:
            with paddle.static.program_guard(program, paddle.static.Program()):
                yield program
        finally:
            paddle.disable_static()

    return building
