"""Seeded laws: masks equal brute force, and a returned value satisfies its clause.

The oracle is the clause itself, evaluated as plain Python.
"""

import itertools
import random
import re

import pytest

import lmmagic
from lmmagic.api.queries import Query
from lmmagic.constraints.matcher import Matcher
from lmmagic.runtime.interpreter import Interpreter
from lmmagic.runtime.stepping import advance
from tests.support.toys import noisy

ALPHABET = "ab ."
LONGEST = 5
COMPARISONS = ["<", "<=", "==", "!=", ">=", ">"]
REGEXES = ["a+b?", "[ab]*", r"(a|b )+\.?", r"\w\w?", r"[^a]*", r"(?i)A.*", r" ?\S+", "(ab){1,2}"]


def word(rng, shortest=1):
    return "".join(rng.choices(ALPHABET, k=rng.randint(shortest, 3)))


def atom(rng):
    comparison = rng.choice(COMPARISONS)
    return rng.choice(
        [
            f"X in {[word(rng, 0) for _ in range(rng.randint(1, 4))]}",
            f"X not in {[word(rng, 0) for _ in range(2)]}",
            f"X {rng.choice(['==', '!='])} {word(rng)!r}",
            f"{word(rng)[:2]!r} {rng.choice(['in', 'not in'])} X",
            f"REGEX(X, {rng.choice(REGEXES)!r})",
            f"STARTS_WITH(X, {[word(rng)[:2] for _ in range(2)]})",
            f"X.endswith({word(rng)[:2]!r})",
            f"X.strip() == {word(rng)!r}",
            f"{word(rng)[:1]!r} in X.lower()",
            f"X in {word(rng) + word(rng)!r}",
            f"len(X) {comparison} {rng.randint(0, 4)}",
            f"{rng.randint(0, 2)} < len(X) <= {rng.randint(2, 4)}",
            f"len(WORDS(X)) {comparison} {rng.randint(0, 2)}",
            f"len(SENTENCES(X)) {comparison} {rng.randint(1, 3)}",
        ]
    )


def formula(rng, depth=2, leaf=atom):
    if not depth or rng.random() < 0.3:
        return leaf(rng)
    left, right = formula(rng, depth - 1, leaf), formula(rng, depth - 1, leaf)
    return rng.choice([f"({left} and {right})", f"({left} or {right})", f"(not {left})"])


def oracle(clause):
    code = compile(clause, "<clause>", "eval")
    functions = {
        "REGEX": lambda text, pattern: re.fullmatch(pattern, text),
        "STARTS_WITH": lambda text, prefixes: text.startswith(tuple(prefixes)),
        "WORDS": str.split,
        "SENTENCES": lambda text: text.split(".")[: -1 if text.endswith(".") else None],
        "STOPS_AT": lambda text, phrase: True,
        "STOPS_BEFORE": lambda text, phrase: True,
    }
    return lambda text, tokens=0: bool(
        eval(code, {**functions, "X": text, "TOKENS": lambda _: range(tokens)})
    )


def matcher_for(clause, model):
    # Under `literal` an int has no decimals, so its values can be listed.
    execution = Query.of(f'"[X]" where {clause}', model=model, literal=True).start((), {})
    interpreter = Interpreter.started(execution.scope)
    opened = advance(execution.prepare(interpreter, execution.options))
    return Matcher(opened.constraint, model.encoder.vocabulary)


def assert_masks_are_exact(clause, model, values, rng):
    vocabulary = model.encoder.vocabulary
    matcher = matcher_for(clause, model)
    data = {value.encode() for value in values}
    prefixes = {value[:length] for value in data for length in range(len(value) + 1)}
    for _ in range(4):
        tokens = ()
        while True:
            written = vocabulary.spell(tokens)
            mask = matcher.mask(tokens, len(tokens))
            assert mask[vocabulary.end_tokens].all() == (written in data), (clause, written)
            expected = {
                token
                for token, piece in enumerate(vocabulary.pieces)
                if token not in vocabulary.special and written + piece in prefixes
            }
            allowed = set((mask & vocabulary.ordinary).nonzero()[0].tolist())
            # Where text is forced, one spelling of it is enough.
            is_forced = len({vocabulary.pieces[token][0] for token in expected}) == 1
            if is_forced and written not in data and len(allowed) == 1:
                assert allowed <= expected, (clause, written)
            else:
                assert allowed == expected, (clause, written)
            if not allowed:
                break
            tokens += (rng.choice(sorted(allowed)),)


TEXTS = ["".join(t) for n in range(LONGEST + 1) for t in itertools.product(ALPHABET, repeat=n)]


@pytest.mark.parametrize("seed", range(8))
def test_masks_equal_brute_force(tiny, seed):
    rng = random.Random(seed)
    for _ in range(25):
        clause = f"REGEX(X, '[ab .]{{0,{LONGEST}}}') and {formula(rng)}"
        assert_masks_are_exact(clause, tiny, filter(oracle(clause), TEXTS), rng)


def test_masks_equal_brute_force_within_characters(tiny):
    texts = ["".join(t) for n in range(4) for t in itertools.product("aé雪🦉", repeat=n)]
    for extra in ["len(X) == 2", "'雪' in X", "'é' not in X", "X.endswith('🦉')"]:
        clause = f"REGEX(X, '[aé雪🦉]{{0,3}}') and {extra}"
        assert_masks_are_exact(clause, tiny, filter(oracle(clause), texts), random.Random(0))


@pytest.mark.parametrize("seed", range(4))
def test_integer_masks_equal_brute_force(tiny, seed):
    rng = random.Random(seed)

    def comparison(rng):
        return f"X {rng.choice(COMPARISONS)} {rng.choice([rng.randint(-130, 130), 0, 9.5, -0.5])}"

    for _ in range(10):
        condition = f"-130 <= X <= 130 and {formula(rng, leaf=comparison)}"
        numbers = filter(oracle(condition), range(-130, 131))
        texts = [f"{sign}{number}" for number in numbers for sign in ["", *"$€£¥₹"]]
        assert_masks_are_exact(f"INT(X) and {condition}", tiny, texts, rng)


def any_atom(rng):
    return rng.choice(
        [
            *[atom(rng)] * 6,
            f"len(TOKENS(X)) {rng.choice(COMPARISONS)} {rng.randint(0, 6)}",
            f"X.count('a') % 2 == {rng.randint(0, 1)}",
        ]
    )


def stops(rng):
    kinds = rng.choices(["STOPS_AT", "STOPS_BEFORE"], k=rng.randint(0, 2))
    return "".join(f" and {kind}(X, {rng.choice(['.', ' .', '..', ' '])!r})" for kind in kinds)


@pytest.mark.parametrize("decoder", ["argmax", "sample(n=3)", "beam(n=2)"])
def test_every_value_satisfies_its_clause(tiny, decoder):
    rng, returned = random.Random(decoder), 0
    for seed in range(60):
        clause = f"len(TOKENS(X)) < 9 and {formula(rng, leaf=any_atom)}{stops(rng)}"
        source = f'{decoder}\n"a cab{rng.choice(["", " ", ":"])}[X]" where {clause}'
        try:
            results = lmmagic.run(source, model=tiny, seed=seed)
        except lmmagic.ConstraintError:
            continue
        for result in results if isinstance(results, list) else [results]:
            (hole,) = result.holes
            # Options that all spell out a STOPS_BEFORE phrase mean the text before it.
            dropped = re.findall(r"STOPS_BEFORE\(X, '(.*?)'\)", clause)
            readings = ["", *(dropped if re.search(r"X (==|!=|(not )?in \[)", clause) else [])]
            assert any(oracle(clause)(hole.value + r, hole.tokens) for r in readings), source
            assert "\ufffd" not in hole.value
            returned += 1
    assert returned > 40


@pytest.mark.parametrize("seed", range(4))
def test_an_error_means_that_there_is_no_value(seed):
    rng = random.Random(seed)
    model = noisy(seed, alphabet=ALPHABET, pieces=["ab", " a", "b.", ". ", "a.b"])
    for _ in range(60):
        clause = f"REGEX(X, '[ab .]{{0,{LONGEST}}}') and {formula(rng)}"
        source = f'"a[X]" where {clause} and STOPS_AT(X, {word(rng)[:2]!r})'
        if any(map(oracle(clause), TEXTS)):
            assert oracle(clause)(lmmagic.run(source, model=model).variables["X"]), source
        else:
            with pytest.raises(lmmagic.ConstraintError, match="No value of"):
                lmmagic.run(source, model=model)


@pytest.mark.parametrize("seed", range(4))
def test_a_hole_ends_at_its_first_armed_stop(seed):
    rng = random.Random(seed)
    for index in range(40):
        model = noisy(index, alphabet=ALPHABET, pieces=["ab", " a", "b.", ". ", "a.b"])
        sibling, phrase, keep = atom(rng), word(rng)[:2], rng.random() < 0.5
        stop = f"{'STOPS_AT' if keep else 'STOPS_BEFORE'}(X, {phrase!r})"
        try:
            result = lmmagic.run(f'"a[X]" where {sibling} and {stop}', model=model)
        except lmmagic.ConstraintError:
            continue
        value = result.variables["X"]
        if not result.holes[0].notes or "Passed over" in result.holes[0].notes[-1]:
            starts = [i for i in range(len(value)) if value.startswith(phrase, i)]
            earlier = [value[: i + len(phrase) * keep] for i in starts]
            assert not any(oracle(sibling)(t) for t in earlier if t != value), (
                sibling,
                stop,
                value,
            )
