"""Whatever stops a pass reaches each program as Python would deliver it."""

import contextlib

import pytest

import lmmagic
from tests.support.toys import Toy


def failing(error, when):
    """A model whose first pass over a text that contains `when` raises."""
    pending = [error]

    def prefer(text):
        if when in text and pending:
            raise pending.pop()
        return {"a": 3, "b": 2}

    return Toy(prefer, alphabet="ab<>0123456789")


GUARDED = """
with held(n):
    try:
        "<{n}>[X]" where len(X) == 3
    finally:
        ended.append(n)
"""


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, lmmagic.ModelError])
def test_a_batch_keeps_its_finished_rows_and_runs_every_finally(error):
    holding, ended = set(), []

    @contextlib.contextmanager
    def held(n):  # a row that holds a real lock runs alone, and so would share no pass
        holding.add(n)
        try:
            yield
        finally:
            holding.remove(n)

    query = lmmagic.Query.of(GUARDED, model=failing(error("Out."), "<20>a"))
    with pytest.warns(RuntimeWarning, match="rows"):
        batch = query.map([{"n": n, "held": held, "ended": ended} for n in range(60)])
    finished = [row.X for row in batch if isinstance(row, lmmagic.Result)]
    assert finished == ["aaa"] * (16 if error is KeyboardInterrupt else 44)
    assert sorted(ended) == list(range(32 if error is KeyboardInterrupt else 60))
    assert not holding
    if error is not KeyboardInterrupt:
        assert all(f"<{n}>" in batch.rows[n].results[0].prompt for n in range(16, 32))


def test_an_interrupt_within_one_row_reaches_the_others():
    source = """
    try:
        "<{n}>[X]" where len(X) == 2 + n
        stop()
    except KeyboardInterrupt:
        seen.append(n)
        raise
    """

    def stop():
        raise KeyboardInterrupt

    seen, query = [], lmmagic.Query.of(source, model=failing(None, "never"))
    with pytest.warns(RuntimeWarning):
        query.map([{"n": n, "stop": stop, "seen": seen} for n in range(3)])
    assert sorted(seen) == [0, 1, 2]


def test_a_finally_may_decode_before_the_error_goes_on():
    source = """
    sample(n=2)
    try:
        "<[X]" where len(X) == 3
    finally:
        ">[Y]" where len(Y) == 2
        last.append(Y)
    """
    last = []
    with pytest.raises(MemoryError):
        lmmagic.run(source, model=failing(MemoryError(), "<"), last=last)
    assert list(map(len, last)) == [2, 2]
