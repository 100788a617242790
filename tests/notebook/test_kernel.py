"""The magics in a real kernel, on a real model."""

import ast
import os
import re
import subprocess
import sys

import pytest

import lmmagic
from lmmagic.notebook.tracebacks import short_errors
from tests.support.kernel_driver import Kernel
from tests.support.toys import SMALL


@pytest.fixture(scope="module")
def kernel():
    started = Kernel(env={**os.environ, "LMMAGIC_MODEL": SMALL})
    yield started
    started.close()


WIDGET = "application/vnd.jupyter.widget-view+json"
CAPITAL = '"The capital of {country} is [CITY]" where CITY in ["Oslo", "Paris", "Rome"]'


def test_the_extension_loads_by_itself_and_imports_nothing_heavy(kernel):
    heavy = '{"torch", "transformers", "dspy", "llguidance", "ipywidgets"}'
    assert kernel.value(f"import sys; {heavy} & set(sys.modules)") == "set()"
    assert "nothing yet" in kernel.run("%lm").printed


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ('%%lmql\n"ok"\n"Hi [X"', ["QuerySyntaxError", "line 3", '"Hi [X"']),
        ('%%lmql\n\n"{contry} [X]"', ["contry is not defined. Did you mean country?", "line 3"]),
        ('# note\n%%lmql\n"[X]" where len(Y) < 2', ["no hole [Y]", "line 3"]),
        ('%%lmql --sed 1\n"[X]"', ["Did you mean --seed?", "line 1"]),
        ('%%lmql --seed one\n"[X]"', ["invalid int value"]),
        ('%%assert --retries -1\n"[X]"', ["retries is a whole number"]),
        ('%%lmql --over rowz\n"[X]"', ["no such variable"]),
        ("%%lmql", ["empty"]),
        ("%lm modle x", ["Did you mean model?"]),
    ],
)
def test_a_mistake_is_short_and_comes_before_any_model(kernel, cell, words):
    kernel.run("country = 'France'")
    before = kernel.run("%lm").printed
    error = kernel.run(cell).error
    assert all(word in error for word in words), error
    assert ".py" not in error and len(error.splitlines()) <= 4
    assert kernel.run("%lm").printed == before


@pytest.mark.parametrize("words", ["中国的首都是", "עיר הבירה היא"])
def test_a_mistake_after_another_script_is_highlighted_since_a_caret_would_miss(words):
    with pytest.raises(lmmagic.QuerySyntaxError) as raised, short_errors(None):
        lmmagic.parse(f'"{words}[CITY]" where len(TOWN) > 1')
    (message,) = raised.value._render_traceback_()
    assert re.search(r"len\(\x1b\[[\d;]+mTOWN\x1b\[0m\) > 1$", message)


def test_a_cell_reads_and_sets_variables_and_names_a_query(kernel):
    kernel.run("country = 'France'")
    output = kernel.run(f"%%lmql capital --out r\n{CAPITAL}\nshout = CITY.upper()")
    assert not output.error and not output.printed and len(output.displays) == 1
    assert "CITY" in output.shown() and "Paris" in output.shown("text/plain")
    assert kernel.value("CITY, shout, r.variables") == "('Paris', 'PARIS', {'CITY': 'Paris'})"
    assert kernel.value("capital(country='Norway').variables['CITY'], CITY") == "('Oslo', 'Paris')"
    assert kernel.value("last = %lm last\nlast is r") == "True"
    assert kernel.value("run = %lm explorer\nrun.result is r") == "True"


def test_only_a_live_front_end_gets_a_widget_and_a_rerun_closes_it(kernel):
    cell = '%%lmql --model random --view widget\n"[X]" where len(X) == 3'
    headless = kernel.run(f"import random\nget_ipython().run_cell({cell!r});", headless=True)
    assert "Masks" in headless.shown() and "comm_open" not in headless.kinds
    assert "comm_open" in kernel.run(cell).kinds
    count = "import ipywidgets; len(ipywidgets.widget._instances)"
    before = kernel.value(count)
    output = kernel.run(cell)
    assert kernel.value(count) == before
    assert any(WIDGET in bundle for bundle in output.displays.values())
    (bundle,) = kernel.run(cell.replace(" --view widget", "")).displays.values()
    assert WIDGET not in bundle and "data-link" in bundle["text/html"]


def test_define_and_over(kernel):
    assert not kernel.run(f"%%lmql later --define\n{CAPITAL}\nprint('ran')").printed
    kernel.run("rows = [{'country': 'Italy'}, {'country': 'Norway'}]")
    output = kernel.run(f"%%lmql --over rows --out found\n{CAPITAL}")
    assert "Rome" in output.shown() and "Oslo" in output.shown()
    assert (
        kernel.value("[r.variables['CITY'] for r in found], CITY") == "(['Rome', 'Oslo'], 'Rome')"
    )
    assert kernel.value("later.map(rows)[1].variables") == "{'CITY': 'Oslo'}"


def test_the_body_reaches_the_parser_untouched(kernel):
    kernel.run('%%lmql --out r\n"""In [[1]]: $x\n>>> 1\n   \n... {{2}}\n%time !ls?"""')
    assert kernel.value("r.prompt") == repr("In [1]: $x\n>>> 1\n   \n... {2}\n%time !ls?")


def test_assert_retries_and_lists_its_attempts(kernel):
    cell = f'%%assert --out r\ncountry = "France"\n{CAPITAL}\nassert CITY != "Paris", "Another."'
    output = kernel.run(cell)
    assert kernel.value("len(r.attempts), CITY != 'Paris'") == "(2, True)"
    assert "Another." in output.shown()
    assert "AssertionFailed: Another." in kernel.run(cell.replace("%%assert", "%%lmql")).error
    assert "Unmet: Never." in kernel.run(f'%%assert\n{CAPITAL}\nsuggest False, "Never."').printed


def test_a_failed_cell_shows_its_trace_and_changes_no_variable(kernel):
    kernel.run("CITY = mark = r = q = 'before'; country = 'France'")
    output = kernel.run(
        f"%%lmql q --out r\nmark = 1\n{CAPITAL}\ndef half(n):\n    return n / 0\nhalf(1)"
    )
    assert "Paris" in output.shown()
    assert "ZeroDivisionError" in output.error and "lmmagic" not in output.error
    assert "Cell In[" in output.error and "line 6" in output.error and "line 5" in output.error
    assert kernel.value("{CITY, mark, r, q}") == "{'before'}"


def test_an_interrupted_cell_streams_and_leaves_the_cache_right(kernel):
    kernel.run(
        "%lm unload\nimport lmmagic; exact = lmmagic.model(dtype='float32'); STORY = 'before'"
    )
    cell = '%%lmql --model exact\n"Once upon a time[STORY]" where len(TOKENS(STORY)) == {}'
    output = kernel.run(cell.format(2000), interrupt_after_updates=4)
    assert output.error == "KeyboardInterrupt"
    assert "STORY" in output.shown() and "KeyboardInterrupt" in output.shown()
    assert kernel.value("STORY") == "'before'"
    kernel.run(cell.format(40))
    after_interrupt = kernel.value("STORY")
    kernel.run("%lm unload\nexact = lmmagic.model(dtype='float32')")
    kernel.run(cell.format(40))
    assert kernel.value("STORY") == after_interrupt


def test_an_interrupted_batch_keeps_its_rows(kernel):
    kernel.run("rows = [{'size': 1}, {'size': 2000}]")
    cell = '%%lmql --over rows --out kept\nimport time\ntime.sleep(0.2)\n"A[X]" where len(TOKENS(X)) == size'
    kernel.run("lmmagic = __import__('lmmagic'); lmmagic.model()")
    assert "finished rows are kept" in kernel.run(cell, interrupt_after_updates=2).error
    assert kernel.value("[type(row).__name__ for row in kept]") == "['Result', 'Interrupted']"


def test_prints_survive_and_text_stays_text(kernel):
    kernel.run("long = 'word ' * 5000")
    cell = '%%lmql\nprint("one")\n"{long}"[:0]\n"<i>[X]" where X == "<b>hi</b>"\n"{long}"\nprint("two")'
    output = kernel.run(cell)
    assert output.printed == "one\ntwo\n" and "clear_output" not in output.kinds
    assert "&lt;b&gt;hi&lt;/b&gt;" in output.shown() and "<b>hi" not in output.shown()
    assert len(output.shown("text/plain")) < 1000 and "5,000 words" in output.shown()
    assert not kernel.run(cell.replace("%%lmql", "%%lmql --view none")).displays
    assert not kernel.run(cell.replace("%%lmql", "%%lmql --view text")).shown()


def test_await_and_input_under_the_kernels_loop(kernel):
    cell = '%%lmql --out r\nimport asyncio\n"{await asyncio.sleep(0.01, 1)} {await input()}"'
    assert not kernel.run(cell, answers=["typed"]).error
    assert kernel.value("r.prompt") == "'1 typed'"


def test_a_large_regex_streams_in_bounded_memory_and_can_be_interrupted(kernel):
    kernel.run("import psutil; country = 'France'; T = 'before'")
    kernel.run(f"%%lmql\n{CAPITAL}")
    before = int(kernel.value("psutil.Process().memory_info().rss"))
    cell = '%%lmql\n"Notes:[T]" where REGEX(T, r"([a-z ]{1,80};){1,12}") and len(TOKENS(T)) > 300'
    assert kernel.run(cell, interrupt_after_updates=2).error == "KeyboardInterrupt"
    assert int(kernel.value("psutil.Process().memory_info().rss")) - before < 500 * 2**20
    assert kernel.value("T") == "'before'"


def test_a_seed_repeats_with_other_cells_between(kernel):
    cell = '%%lmql --model random --seed 7 --out r\nsample(n=4)\n"[X]" where len(X) == 6'
    texts = "[one.X for one in r]"
    first = kernel.run(cell).error or kernel.value(texts)
    kernel.run(cell.replace(" --seed 7", ""))
    kernel.run("import random, numpy; random.seed(1); numpy.random.seed(1)")
    assert (kernel.run(cell).error or kernel.value(texts)) == first
    assert kernel.value(f"len(set({texts}))") == "4"


def test_loading_a_model_leaves_no_widget_and_a_saved_result_no_mask(kernel):
    kernel.run("%lm unload\ncountry = 'France'")
    output = kernel.run(f"%%lmql --out r\n{CAPITAL}", headless=True)
    assert "Paris" in output.shown() and not output.printed and "comm_open" not in output.kinds
    kernel.run(
        "import dataclasses; steps = repr([dataclasses.asdict(s) for s in r.holes[0].steps])"
    )
    assert int(kernel.value("len(steps) // len(r.holes[0].steps)")) < 49_152 / 8  # a mask, in bits


def test_fifty_reruns_leave_output_and_memory_flat(kernel):
    cell = '%%lmql --model random\n"[X]" where len(X) == 20'
    count = "import gc, ipywidgets; gc.collect(); len(gc.get_objects()), len(ipywidgets.widget._instances)"

    def after(runs):
        outputs = [kernel.run(cell) for _ in range(runs)]
        assert len(outputs[-1].displays) == 1
        return len(outputs[-1].shown()), *ast.literal_eval(kernel.value(count))

    (size, objects, widgets), later = after(10), after(50)
    assert later[0] < 1.05 * size and later[2] == widgets
    assert later[1] - objects < 50 * 100  # IPython's history keeps some; one run makes thousands


def test_one_query_runs_alike_in_a_kernel_a_terminal_and_a_script(kernel, tmp_path):
    code = """import lmmagic; print(lmmagic.run('"[X]" where len(X) == 8', model="random").X)"""
    (script := tmp_path / "query.py").write_text(code)
    printed = {kernel.run(code).printed}
    for shell in [], ["-m", "IPython", "--quick"]:
        printed.add(subprocess.check_output([sys.executable, *shell, script], text=True))
    assert [len(text) for text in printed] == [9]


def test_settings(kernel):
    kernel.run("%config LMMagics.model = 'random'\n%config LMMagics.seed = 5")
    cell = '%%lmql --out r\nsample "[X]" where len(X) == 9'
    seen = {kernel.run(cell).error + kernel.value("r.model, X") for _ in range(2)}
    assert len(seen) == 1 and "random" in seen.pop()
    assert SMALL in kernel.run(f"%config LMMagics.seed = None\n%lm model {SMALL}").printed
    assert f"Unloaded {SMALL}" in kernel.run(f"%lm unload {SMALL}").printed


def test_a_terminal_gets_text(tmp_path):
    script = tmp_path / "cell.ipy"
    script.write_text('%%lmql --model random\n"Say [X]" where X == "\\x1b[2J"\n')
    command = [sys.executable, "-m", "IPython", "--ext=lmmagic", str(script)]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "\\x1b[2J" in output and "\x1b[2J" not in output and "<div" not in output
