"""The `lmmagic` command: `run`, `lessons`, `lab` and `install-kernel`."""

import io
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from lmmagic.cli import requirements
from lmmagic.cli.main import main
from tests.support import ROOT

GREETING = '"Dear {name},[X]" where X in [" hello"]\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("LMMAGIC_MODEL", "random")
    for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    return tmp_path


@pytest.fixture
def run(capsys):
    def ran(content, *words, name="p.lmql"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return main(["run", name, *words]), *capsys.readouterr()

    return ran


def notebook(*cells, **metadata):
    return nbformat.writes(new_notebook(cells=list(map(new_code_cell, cells)), metadata=metadata))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "lmmagic", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "install-kernel" in shown.stdout
    assert not re.search(r"\b(torch|numpy|IPython|huggingface_hub|jupyter_core)\b", shown.stderr)


@pytest.mark.parametrize("name", ["lab", "lessons", "run", "fetch", "doctor", "install-kernel"])
def test_each_subcommand_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: lmmagic {name} ")


def test_output_is_utf_8_whatever_the_locale(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "lmmagic", "run", "-", "--json"]
    assert json.loads(subprocess.check_output(command, input='return "雪"'.encode())) == "雪"


def test_a_program_takes_text_json_files_and_standard_input(run, monkeypatch):
    Path("note.txt").write_bytes("\ufeffgrößer\r\n雪\r\n".encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"piped\n")))
    inputs = ["a=@x=[Y] {z}", "b=007", "--json", "c:=[1, true]", "d@note.txt", "e@-"]
    code, out, err = run('print("working")\nreturn [a, b, c, d, e]', *inputs)
    assert json.loads(out) == ["@x=[Y] {z}", "007", [1, True], "größer\n雪", "piped"]
    assert (code, err) == (0, "working\n")


def test_a_result_is_shown_as_text_or_as_json(run):
    code, out, _ = run(GREETING, "name=Ada\x1b[2J")
    assert code == 0 and out.startswith("Dear Ada\\x1b[2J,[X: hello]\n")
    assert json.loads(run(GREETING, "name=Ada", "--json")[1]) == {"X": " hello"}
    several = 'sample(n=3)\n"[X]" where REGEX(X, "[a-z]{8}")'
    first, again, other = (run(several, "--json", "--seed", seed)[1] for seed in "112")
    assert len(json.loads(first)) == 3 and first == again != other


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_pasted_cell_keeps_its_options_however_it_was_saved(run, start, end):
    cell = '# mine\n%%assert\n"[X]" where X in ["é", "b"]\nassert X == wanted\n'
    saved = start + cell.replace("\n", end)
    for wanted in "éb":
        assert json.loads(run(saved, f"wanted={wanted}", "--json")[1]) == {"X": wanted}
    failures = [run(saved, f"wanted={wanted}", "--retries", "0") for wanted in "éb"]
    assert sorted(code for code, *_ in failures) == [0, 1] and "line 4" in max(failures)[2]


def test_a_program_imports_the_modules_beside_it(run):
    Path("sub").mkdir()
    Path("sub/beside_it.py").write_text("WORD = 'near'")
    assert run("import beside_it\nreturn beside_it.WORD", name="sub/p.lmql")[:2] == (0, "near\n")


@pytest.mark.parametrize(
    ("content", "words", "code", "said"),
    [
        (GREETING, [], 2, "name is not defined.*NAME=TEXT"),
        (GREETING, ["nme=Ada"], 2, "Did you mean name"),
        (GREETING, ["Ada"], 2, "An input is NAME=TEXT"),
        (GREETING, ["name=a", "name=b"], 2, "given twice"),
        (GREETING, ["name:=Ada"], 2, "takes JSON"),
        (GREETING, ["name@absent.txt"], 2, "absent.txt cannot be read"),
        (GREETING, ["name=a", "--save"], 2, "for notebooks"),
        (GREETING, ["name=a", "--model", "./absent"], 3, "no such folder"),
        ('"a"\n"café [X]"'.encode("cp1252"), [], 2, r"not UTF-8 text \(line 2\)"),
        (GREETING.encode("utf-16"), [], 2, "not UTF-8"),
        (" \n", [], 2, "is empty"),
        ('"ok"\n"[X"', [], 2, "line 2"),
        ('%%lmql --over rows\n"[X]"', [], 2, "is in a notebook"),
        ('"[X]" where X in ["oak"] and len(X) > 9', [], 1, "X"),
        ('"[X]" where len(X) == 1\n1 / 0', [], 1, 'File "p.lmql", line 2.*ZeroDivisionError'),
        ("raise KeyboardInterrupt", [], 130, "^$"),
    ],
)
def test_a_failure_has_its_exit_code_and_a_short_message(run, content, words, code, said):
    ended, out, err = run(content, *words)
    assert (ended, out) == (code, "")
    assert re.search(said, err, re.DOTALL) and ".py" not in err, err


def test_a_notebook_runs_in_its_folder_and_is_saved_without_widget_state(run):
    Path("class").mkdir()
    Path("class/name.txt").write_text("Ada")
    cells = ["name = open('name.txt').read()", f"%%lmql\n{GREETING}", "%lm"]
    source = "\ufeff" + notebook(*cells).replace("\n", "\r\n")
    code, out, _ = run(
        source, "--save", "--seed", "7", "--model", "local:random", name="class/n.ipynb"
    )
    assert code == 0 and "Dear Ada,[X: hello]" in out
    assert "model    local:random\nseed     7" in out
    saved = nbformat.read("class/n.ipynb", 4)
    assert "text/html" in saved.cells[1].outputs[0].data and "widgets" not in saved.metadata
    assert sorted(path.name for path in Path("class").iterdir()) == ["n.ipynb", "name.txt"]


@pytest.mark.parametrize(
    "bar",
    [
        "for _ in tqdm.trange(3, leave=False): print('row')",
        "list(tqdm.trange(3, leave=False, file=sys.stdout))\nprint('row\\n' * 3, end='')",
    ],
)
def test_a_saved_notebook_keeps_warnings_and_no_erased_progress_bar(run, bar):
    bar = f"import sys, tqdm\n{bar}"
    assert run(notebook(bar, "print('careful', file=sys.stderr)"), "--save", name="n.ipynb")[0] == 0
    with_bar, with_warning = nbformat.read("n.ipynb", 4).cells
    assert "".join(output.text for output in with_bar.outputs) == "row\n" * 3
    assert [output.text for output in with_warning.outputs] == ["careful\n"]


def test_a_notebook_that_fails_stops_and_is_not_saved(run):
    source = notebook("print('first')", '%%lmql\n"{nobody}[X]"', "print('third')")
    code, out, err = run(source, "--save", name="n.ipynb")
    assert code == 1 and "first" in out and "line 2" in out and "third" not in out
    assert "Code cell 2 failed. UnknownNameError: nobody is not defined." in err
    assert Path("n.ipynb").read_text() == source


def test_an_interrupt_stops_a_notebook_and_its_kernel():
    source = notebook("import os; print(os.getpid())", "import time; time.sleep(600)")
    Path("n.ipynb").write_text(source)
    command = [sys.executable, "-m", "lmmagic", "run", "n.ipynb", "--save"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as running:
        _, kernel = running.stdout.readline(), int(running.stdout.readline())
        running.send_signal(signal.SIGINT)
        _, err = running.communicate(timeout=120)
    assert running.returncode == 130 and b"Traceback" not in err, err
    assert not psutil.pid_exists(kernel) and Path("n.ipynb").read_text() == source


def test_a_kernel_that_dies_is_reported(run):
    code, _, err = run(notebook("import os; os._exit(1)"), name="n.ipynb")
    assert code == 1 and "The kernel died" in err


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "not a notebook"),
        ("[1]", "not a notebook"),
        ('{"nbformat": 4}', "not a notebook"),
        ("<!DOCTYPE html>", "not a notebook"),
        (notebook("1", kernelspec={"name": "ir", "display_name": "R", "language": "R"}), "'R'"),
    ],
)
def test_a_file_that_is_no_python_notebook_is_refused(run, content, said):
    code, _, err = run(content, name="n.IPYNB")
    assert code == 2 and said in err


def test_lessons_never_overwrite_a_students_work(capsys):
    assert main(["lessons", "my class"]) == 0
    lessons = sorted(Path("my class").glob("0*.ipynb"))
    assert [p.name for p in lessons] == sorted(p.name for p in ROOT.glob("notebooks/0*.ipynb"))
    lessons[0].write_text("my answers")
    lessons[1].unlink()
    assert main(["lessons", "my class"]) == 0
    assert lessons[0].read_text() == "my answers"
    assert lessons[1].read_bytes() == (ROOT / "notebooks" / lessons[1].name).read_bytes()
    assert ": 1 copied" in capsys.readouterr().out
    assert main(["lessons", str(lessons[0])]) == 1 and lessons[0].read_text() == "my answers"


def test_lab_without_jupyterlab_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    monkeypatch.setattr(requirements, "_is_met", lambda needed: needed.name != "jupyterlab")
    assert main(["lab"]) == 1
    assert capsys.readouterr().err.endswith('-m pip install "jupyterlab>=4.2"\n')


def test_install_kernel_names_this_python_and_touches_no_other_kernel(folder):
    assert main(["install-kernel", "--env", "OMP_NUM_THREADS=1"]) == 0
    assert main(["install-kernel", "--prefix", "other"]) == 0
    assert main(["install-kernel", "--env", "OMP_NUM_THREADS"]) == 2
    for data, variables in [
        ("JUPYTER_DATA_DIR", {"OMP_NUM_THREADS": "1"}),
        ("other/share/jupyter", {}),
    ]:
        (kernel,) = (folder / data).glob("kernels/*")
        spec = json.loads((kernel / "kernel.json").read_text())
        assert (kernel.name, spec["argv"][0], spec["env"]) == ("lmmagic", sys.executable, variables)
        assert (folder / data / "labextensions/lmmagic/package.json").is_file()


def test_nothing_tells_users_to_install_from_an_index_that_we_are_not_on():
    patterns = ("lmmagic/**/*.py", "docs/*.md", "*.md", "notebooks/0*.ipynb")
    advice = re.compile(r"""pip install +\\?["']?lmmagic(?!(\[[\w,]+\])? @|-0)""")
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert [path for path in paths if advice.search(path.read_text())] == []
