import pytest
from IPython.core.interactiveshell import InteractiveShell

import lmmagic
from tests.support.toys import Toy


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    started = InteractiveShell.instance()
    started.extension_manager.load_extension("lmmagic")
    started.user_ns["rows"] = [{"n": n} for n in range(200)]
    yield started
    started.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_a_mistake_that_every_row_shares_is_shown_once(shell, capsys):
    cell = '%%lmql --over rows[:5] --model random\n"{n}[X]" where REGEX(X, "(")'
    assert isinstance(shell.run_cell(cell).error_in_exec, lmmagic.ConstraintError)
    assert capsys.readouterr().out.count("is not a regular expression") == 1


@pytest.mark.filterwarnings("error:.*rows have no result")
def test_a_memory_error_leaves_the_rows_in_out_and_in_the_checkpoint(shell):
    def prefer(text):
        if int(text) >= limit:
            raise MemoryError
        return {None: 9}

    shell.user_ns["toy"], reused = Toy(prefer), []
    for limit in 80, 200:
        cell = '%%lmql --over rows --model toy --out batch --checkpoint kept.jsonl\n"{n}[X]"'
        assert shell.run_cell(cell).success
        assert list(shell.user_ns["batch"].errors) == list(range(limit, 200))
        reused.append(sum(row.reused for row in shell.user_ns["batch"].rows))
    assert reused == [0, 80]
