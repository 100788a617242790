"""A model that wants to write exactly one text."""

import lmmagic
from tests.support.toys import Toy


def insisting(wanted, restated="", pieces=()):
    """It writes `wanted` after "A:", and `restated` after a request in brackets."""

    def prefer(text):
        written = text.rpartition("A:")[2]
        script, written = (
            (restated, written.rpartition("):")[2]) if "):" in written else (wanted, written)
        )
        rest = script[len(written) :] if script.startswith(written) else ""
        return {rest[:16] or None: 20.0}

    return Toy(prefer, [*pieces, *(c for c in wanted if not c.isascii())])


def run_typed(annotation, wanted, where="", text="", restated="", decoder="argmax", **inputs):
    source = f'{decoder}\n"{{text}}\\nA:[X: T]" {where and f"where {where}"}'
    model = insisting(wanted, restated)
    return lmmagic.run(source, model=model, T=annotation, text=text, **inputs)


def value(*arguments, **options):
    return run_typed(*arguments, **options).variables["X"]
