"""Python in the body means what it means in a function, and forks run nothing twice."""

import asyncio
import contextlib
import textwrap

import pytest

import lmmagic
from tests.support.toys import noisy, scripted

BODIES = [
    """
    for i in range(5):
        if i == 1:
            continue
        elif i == 3:
            break
        SAY(i)
    else:
        SAY("never")
    n = 0
    while n < 2:
        n += 1
        SAY(n)
    else:
        SAY("done")
    """,
    """
    for i in range(3):
        try:
            try:
                SAY(1 // i)
                if i == 2:
                    break
            except (KeyError, ZeroDivisionError) as error:
                SAY(type(error).__name__)
                raise
            else:
                SAY("else")
            finally:
                SAY("finally")
        except ArithmeticError:
            SAY("outer")
    """,
    """
    with managed("a") as a, managed("b"), contextlib.suppress(KeyError):
        SAY(a)
        {}[1]
    for _ in "x":
        with managed("c"):
            SAY("in")
            break
    try:
        with managed("d"):
            return "returned"
    finally:
        SAY("last")
    """,
    """
    for item in [1, [2, 3], {"k": 4}, None]:
        match item:
            case int(n) if n > 0:
                SAY(n)
            case [first, *rest]:
                SAY(rest)
            case {"k": value}:
                SAY(value)
    """,
    """
    total, scale = 0, 3
    def add(n):
        nonlocal total
        total += n * scale
    class Box:
        size = 2
    queue = [1]
    for n in queue:
        add(n)
        if n < 3:
            queue.append(n + 1)
        SAY([total + k * Box.size for k in range(2) if (last := k) >= 0])
    SAY(last)
    """,
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("forks", [False, True])
def test_control_flow_equals_python(body, forks):
    log = []

    @contextlib.contextmanager
    def managed(name):
        log.append(f"enter {name}")
        try:
            yield name
        finally:
            log.append(f"exit {name}")

    names = {"managed": managed, "contextlib": contextlib, "SAY": log.append}
    exec(f"def function():{body}", names)
    expected = names["function"](), log.copy()
    log.clear()
    lines = textwrap.dedent(body).split("\n")
    source = "\n".join(f'{line}; "[X]" where X == "x"' if "SAY" in line else line for line in lines)
    decoder = "beam(n=1)\n" if forks else ""  # a beam forks at every hole
    value = lmmagic.Query(lmmagic.parse(decoder + source), names)(model=scripted(""))
    value = value[0] if forks else value
    assert (value if isinstance(value, str) else None, log) == expected


def test_return():
    toy = scripted("a")
    assert lmmagic.run('"[X]"\nreturn X * 2', model=toy) == "aa"
    assert lmmagic.run('"[X]"\nreturn None', model=toy) is None
    assert lmmagic.run('"[X]"\nreturn\n"more"', model=toy).prompt == "a"


@pytest.mark.parametrize("decoder", ["beam(n=4)", "sample(n=4)", "var(b=4)", "best_k(gamma=0)"])
def test_what_comes_before_a_fork_runs_once(decoder, capsys):
    calls = []
    source = f"""{decoder}
print("once")
"{{tool()}}[A]" where A in ["a", "b", "ab", "ba"]
"[B]" where B in ["a", "b"]
"""
    results = lmmagic.run(
        source, model=noisy(1, alphabet="ab"), seed=0, tool=lambda: calls.append(1) or "a"
    )
    assert len(results) > 1
    assert (capsys.readouterr().out, calls) == ("once\n", [1])


def test_branches_keep_their_own_variables(tmp_path):
    source = """beam(n=8)
import threading
seen = []
alias = []
add = alias.append
mixed = {"lock": threading.Lock(), "items": []}
def note(value):
    seen.append(value)
for turn in (print("made", k) or k for k in range(3)):
    "[X]" where X in ["a", "b"]
    note(X)
    add(seen[-1])
    mixed["items"].append(X)
return context.prompt, "".join(alias), "".join(mixed["items"])
"""
    results = lmmagic.run(source, model=noisy(0, alphabet="ab"))
    assert len(set(results)) == 8
    assert all(prompt == alias == items for prompt, alias, items in results)


def test_objects_from_outside_are_shared_not_copied():
    rows = [{}, {}]
    source = 'for row in rows:\n    "[X]" where X in "ab"\n    assert X\n    row["x"] = X'
    lmmagic.run(source, model=scripted(""), retries=2, rows=rows)
    assert all(row["x"] for row in rows)


def test_a_program_can_catch_a_constraint_error():
    source = """
try:
    "[X]" where X == "a" and X == "b"
except lmmagic.ConstraintError:
    "fallback"
"""
    assert lmmagic.run(source, model=scripted("")).prompt == "fallback"


def test_an_interrupt_runs_finally_blocks():
    def interrupt(text):
        raise KeyboardInterrupt

    log = []
    with pytest.raises(KeyboardInterrupt):
        source = 'try:\n    "[X]"\nfinally:\n    log.append(1)'
        lmmagic.run(source, model=scripted(interrupt), log=log)
    assert log == [1]


AWAITING = """
import asyncio, contextlib
async def double(n):
    await asyncio.sleep(0.001)
    return 2 * n
async def count():
    for n in range(2):
        yield n
@contextlib.asynccontextmanager
async def opened():
    yield "in"
"{await double(1)} {double(2)} {await double(await double(2))}"
" {await asyncio.gather(double(1), double(3))} {[n async for n in count()]}"
async with opened() as word:
    async for n in count():
        " {word}[X]" where X == str(n)
"""


def test_await_with_and_without_a_running_loop():
    def run():
        return lmmagic.run(AWAITING, model=scripted("")).prompt

    async def under_a_loop():
        return run()

    assert run() == asyncio.run(under_a_loop()) == "2 4 8 [2, 6] [0, 1] in0 in1"
