"""Each branch has its own variables, and meets whatever stops the run."""

import contextlib
import random
import threading
import warnings

import pytest

import lmmagic
from tests.support.toys import Toy, noisy, scripted

DECODERS = [
    *("argmax", "argmax(n=2)", "sample(n=4)", "sample(n=20)", "beam(n=3)", "beam_sample(n=3)"),
    *("beam_var(n=3)", "var(b=3)", 'var(b=2, subdecoder="beam")', "best_k(k=2, budget=8)"),
    *("vote(n=3)", "smc(n=3)"),
]
SHAPE = 'REGEX({0}, "[ab]{{3}}")'
# Ways to ask that a hole has `need` a's: a definition, the hole and clause, and the change.
WAYS = [
    ("need = {n}", '[{x}]" where {shape} and {x}.count("a") == need', "need = {m}"),
    ("need = [{n}]", '[{x}]" where {shape} and {x}.count("a") in need', "need[0] = {m}"),
    (
        "need = {n}\ndef fits(text): return text.count('a') == need",
        '[{x}]" where {shape} and fits({x})',
        "need = {m}",
    ),
    ("need = {n}", '[{x}: inner]" where {x}.count("a") == need', "need = {m}"),
    (
        "need = {n}\ndef check(text):\n    assert text.count('a') == need\n    return text",
        '[@check {x}]" where {shape} and {x}.count("a") == need',
        "need = {m}",
    ),
]
INNER = lmmagic.query(f'"[Y]" where {SHAPE.format("Y")}\nreturn Y')


def changing_program(seed):
    """Two holes, after each of which the variable that its clause reads is changed."""
    chance, lines, needs = random.Random(seed), [], {}
    for index, name in enumerate("AB"):
        needs[name], other = chance.sample(range(4), 2)
        setup, hole, change = WAYS[(seed + 2 * index) % len(WAYS)]
        text = f'{setup}\n"{name}:{hole}\n{change}'
        lines.append(text.format(n=needs[name], m=other, x=name, shape=SHAPE.format(name)))
    return "\n".join(lines), needs


@pytest.mark.parametrize("decoder", [d for d in DECODERS if d != "sample(n=20)"])
@pytest.mark.parametrize("seed", range(len(WAYS)))
def test_a_clause_reads_the_variables_as_they_were_at_its_hole(decoder, seed):
    source, needs = changing_program(seed)
    query = lmmagic.query(f"{decoder}\n{source}", model=noisy(seed, alphabet="abAB:"), seed=seed)
    keywords = {"inner": INNER} if "inner" in source else {}
    for given in [query(**keywords), *query.map([{}, {}], progress=False, **keywords)]:
        for result in given if isinstance(given, list) else [given]:
            assert {name: result.variables[name].count("a") for name in needs} == needs


def test_a_retry_into_a_nested_query_reads_the_callers_variables_as_they_were():
    source = """
need = 2
"[A: inner]" where A.count("a") == need
need = 0
assert again()
"""
    again = iter([False, *[True] * 50]).__next__
    toy = noisy(0, alphabet="ab")
    result = lmmagic.run(source, model=toy, retries=1, inner=INNER, again=again)
    assert [attempt.variables["A"].count("a") for attempt in result.attempts] == [2, 2]


@pytest.mark.parametrize("decoder", ["sample(n=3)", "beam(n=3)"])
@pytest.mark.parametrize("decorator", ["log.append", "note"])
def test_a_decorator_changes_the_variables_of_its_own_branch(decoder, decorator):
    source = f"""{decoder}
log = []
def note(value): log.append(value)
"[@{decorator} A] [@{decorator} B]" where len(A) == 2 and len(B) == 2
return log == [A, B]
"""
    assert lmmagic.run(source, model=noisy(0, alphabet="ab "), seed=0) == [True] * 3


class Failing(Toy):
    """Its second pass fails."""

    def __init__(self, error):
        super().__init__(lambda text: {}, alphabet="ab")
        self.error = error

    def predict(self, requests):
        if len(self.passes) == 1:
            self.passes.append([])
            raise self.error
        return super().predict(requests)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_what_stops_a_pass_goes_through_finally_and_frees_a_lock(decoder, error):
    source = f"""{decoder}
with lock:
    try:
        "[A]" where len(A) == 4
    finally:
        log.append("left")
"""
    lock, log = threading.Lock(), []
    with pytest.raises(error):
        lmmagic.run(source, model=Failing(error()), lock=lock, log=log)
    samples = {"argmax(n=2)": 2, "sample(n=4)": 4, "sample(n=20)": 20, "vote(n=3)": 3}
    assert not lock.locked() and log == ["left"] * samples.get(decoder, 1)


@pytest.mark.parametrize("decoder", [d for d in DECODERS if d != "sample(n=20)"])
def test_a_program_can_catch_an_error_of_the_pass(decoder):
    source = f"""{decoder}
try:
    "[A]" where len(A) == 4
except MemoryError:
    "[B]" where B == "b"
"""
    given = lmmagic.run(source, model=Failing(MemoryError()))
    assert {r.prompt for r in (given if isinstance(given, list) else [given])} == {"b"}


def test_a_search_lets_the_program_catch_a_hole_with_no_value():
    source = """beam(n=2)
try:
    "[A]" where len(A) == 1 and never(A)
except lmmagic.ConstraintError:
    "none"
"""
    (result,) = lmmagic.run(source, model=noisy(0, alphabet="abnoe"), never=lambda _: False)
    assert result.prompt == "none"


def test_when_one_sample_fails_the_others_leave_their_blocks_without_its_error():
    source = """sample(n=3)
try:
    "[A]" where len(A) == 1
    first = not log
    log.append("past")
    "[B]" where len(B) == (1 if first else 3)
    1 / 0
finally:
    log.append("left")
"""
    log = []
    with pytest.raises(ZeroDivisionError):
        lmmagic.run(source, model=noisy(0, alphabet="ab"), log=log)
    assert log == ["past"] * 3 + ["left"] * 3


def test_a_file_stays_open_until_the_last_sample_has_written(tmp_path):
    source = (
        'sample(n=3)\nwith open(path, "w") as out:\n    "[A]" where len(A) == 1\n    out.write(A)'
    )
    results = lmmagic.run(source, model=noisy(0, alphabet="ab"), path=tmp_path / "out")
    assert (tmp_path / "out").read_text() == "".join(result.A for result in results)


@pytest.mark.parametrize("decoder", ["sample(n=3)", "beam(n=2)", "argmax(retries=1)"])
def test_a_lock_is_released_once_and_suppress_works_for_each_branch(decoder):
    source = f"""{decoder}
with lock, contextlib.suppress(KeyError):
    "[A]" where len(A) == 1
    raise KeyError
assert again()
"""
    lock, again = threading.Lock(), iter(["retries" not in decoder, *[True] * 50]).__next__
    toy = noisy(0, alphabet="ab")
    assert lmmagic.run(source, model=toy, lock=lock, contextlib=contextlib, again=again)
    assert not lock.locked()


@pytest.mark.parametrize(
    "handler",
    [
        'try:\n        "b"\n        raise ValueError\n    except ValueError:\n        "c"\n    raise',
        '"[A]" where A == "a"\n    if A:\n        raise',
        'def again():\n        raise\n    "b"\n    again()',
        'try:\n        "b"\n    finally:\n        raise',
    ],
)
def test_a_bare_raise_raises_the_error_that_is_being_handled(handler):
    source = f'try:\n    "a"\n    raise KeyError\nexcept KeyError:\n    {handler}'
    with pytest.raises(KeyError):
        lmmagic.run(source, model=scripted(""))


@pytest.mark.parametrize(
    ("holder", "call"),
    [
        (lambda q: {"name": "x", "fn": q}, 'cfg["fn"]()'),
        (lambda q: {"steps": [1, {"fn": q}]}, 'cfg.get("steps")[1]["fn"]()'),
        (lambda q: [*range(1000), q], "cfg[-1]()"),
    ],
)
def test_a_query_in_a_container_is_retried(holder, call):
    cfg = holder(lmmagic.query('"[A]" where A in ["a", "b"]'))
    source = f'r = {call}\nassert r.A == "b"\nreturn r.A'
    assert lmmagic.run(source, model=scripted("a"), retries=1, cfg=cfg) == "b"


@pytest.mark.parametrize(
    "header", ["@dataclass\nclass {}:", "class {}(BaseModel):", "class {}(TypedDict):"]
)
def test_classes_may_name_themselves_and_later_ones(header):
    source = f"""from __future__ import annotations
from dataclasses import dataclass
from typing import Literal
from typing_extensions import TypedDict
from pydantic import BaseModel
{header.format("Tree")}
    leaf: Leaf
    parts: list[Tree]
{header.format("Leaf")}
    kind: Literal["oak"]
"T:[T: Tree]"
"""
    text = '{"leaf": {"kind": "oak"}, "parts": [{"leaf": {"kind": "oak"}, "parts": []}]}'
    tree = lmmagic.run(source, model=scripted(f"T:{text}")).T
    (part,) = tree["parts"] if isinstance(tree, dict) else tree.parts
    assert type(part) is type(tree) and "oak" in repr(part)


def test_a_placeholder_after_its_hole_never_reads_an_earlier_runs_value():
    program = lmmagic.parse('for c in "ab":\n    "[A]={A};" where A == c')
    assert lmmagic.Query(program, {"A": "stale"})(model=scripted("")).prompt == "a=a;b=b;"


class Lock:
    """Fails where a real one would hang."""

    def __init__(self):
        self.lock = threading.Lock()
        self.acquire = self.lock.acquire

    def __enter__(self):
        assert self.acquire(blocking=False)

    def __exit__(self, *details):
        self.lock.release()


@pytest.mark.parametrize("decoder", ["argmax", "sample(n=3)"])
def test_rows_and_samples_take_a_lock_in_turn(decoder):
    source = f'{decoder}\n"[A]" where len(A) == 1\nwith lock:\n    "[B]" where len(B) == n'
    query, lock = lmmagic.query(source, model=noisy(0, alphabet="ab")), Lock()
    assert not query.map([{"n": 2}, {"n": 3}], progress=False, lock=lock).errors
    assert not lock.lock.locked()


@pytest.mark.parametrize("decoder", ["argmax", "sample(n=3)", "sample(n=20)", "vote(n=3)"])
def test_each_sample_has_the_lock_in_each_of_its_blocks(decoder):
    source = f"""{decoder}
for _ in range(2):
    with lock:
        "[A]" where len(A) == n
        held.append(lock.lock.locked())
    with lock:
        pass
    "[B]" where len(B) == 1
"""
    query, lock, held = lmmagic.query(source, model=noisy(0, alphabet="ab")), Lock(), []
    assert not query.map([{"n": 1}, {"n": 2}], progress=False, lock=lock, held=held).errors
    assert held and all(held) and not lock.lock.locked()


def test_a_retry_gives_up_a_later_lock_and_takes_an_earlier_one_again():
    source = """with lock:
    "[A]" where A in ["a", "b"]
    held.append(lock.lock.locked())
with lock:
    "[B]" where B == "b"
    assert A == "b"
"""
    lock, held = Lock(), []
    assert lmmagic.run(source, model=scripted("ab"), retries=1, lock=lock, held=held).A == "b"
    assert held == [True, True] and not lock.lock.locked()


SEARCHES = [decoder for decoder in DECODERS if not decoder.startswith(("argmax", "sample", "vote"))]


@pytest.mark.parametrize("decoder", SEARCHES)
def test_a_search_refuses_a_lock_that_is_taken_after_its_first_hole(decoder):
    source = f'{decoder}\nfor _ in range(2):\n    with lock:\n        "[A]" where len(A) == 1'
    with pytest.raises(lmmagic.LMMagicError, match="before the first hole"):
        lmmagic.run(source, model=noisy(0, alphabet="ab"), lock=(lock := Lock()))
    assert not lock.lock.locked()


@pytest.mark.parametrize("decoder", SEARCHES)
def test_searched_rows_take_a_lock_in_turn(decoder):
    source = f'{decoder}\nwith lock:\n    "[A]ab[B]" where len(A) == 1 and len(B) == n'
    query, lock = lmmagic.query(source, model=noisy(0, alphabet="ab")), Lock()
    assert not query.map([{"n": 1}, {"n": 2}], progress=False, lock=lock).errors
    assert not lock.lock.locked()


def test_an_async_lock_counts_as_a_lock():
    class Async(Lock):
        async def __aenter__(self):
            self.__enter__()

        async def __aexit__(self, *details):
            self.__exit__()

    source = '"[A]" where len(A) == 1\nasync with lock:\n    "[B]" where len(B) == 1'
    query = lmmagic.query(source, model=noisy(0, alphabet="ab"))
    assert len(query(lock=Async(), decoder="sample", n=3)) == 3
    with pytest.raises(lmmagic.LMMagicError, match="before the first hole"):
        query(lock=Async(), decoder="beam")


def test_an_interrupt_goes_through_the_finally_of_each_row():
    source, log = 'try:\n    "[A]" where len(A) == 4\nfinally:\n    log.append(n)', []
    query = lmmagic.query(source, model=Failing(KeyboardInterrupt()))
    with contextlib.suppress(KeyboardInterrupt), warnings.catch_warnings(action="ignore"):
        query.map([{"n": 1}, {"n": 2}], progress=False, log=log)
    assert sorted(log) == [1, 2]
