import csv
import json
import signal
import subprocess
import sys

import openpyxl
import pytest

from lmmagic.cli.main import main

PROGRAM = '"{text}:[X]" where len(X) == 3'


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(rows, *words, program="return text", name="rows.csv"):
        (tmp_path / "p.lmql").write_text(program)
        if rows is not None:
            (tmp_path / name).write_bytes(rows.encode())
        code = main(["run", "p.lmql", "--model", "random", "--over", name, *words])
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", 'id,text\n007,"a, é"\n2,NA\n'),
        ("rows.csv", "\ufeffsep=;\r\nid;text;\r\n007;a, é;\r\n;;\r\n2;NA;\r\n"),
        ("rows.csv", 'Export of 3 March\n\nid, text\n007, "a, é"\n\n2, NA'),
        ("rows.tsv", "id\ttext\n007\ta, é\n2\tNA\n"),
        ("rows.jsonl", '{"id": "007", "text": "a, é"}\n\n{"id": "2", "text": "NA"}\n'),
        ("rows.json", '[{"id": "007", "text": "a, é"},\n{"id": "2", "text": "NA"}]'),
    ],
)
def test_a_file_is_read_however_it_was_saved(run, name, content, tmp_path):
    code, printed, _ = run(content, "--json", name=name)
    rows = [json.loads(line) for line in printed.splitlines()]
    assert code == 0 and [(row["id"], row["value"]) for row in rows] == [
        ("007", "a, é"),
        ("2", "NA"),
    ]
    assert not list(tmp_path.glob("*checkpoint*"))


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        ("id,text\n1,a,b\n", [], "line 2, has 3 cells"),
        ('id,text\n1,"a\n2,b\n', [], "line 2: a quote"),
        ("text,text\na,b\n", [], "two columns called 'text'"),
        ("id,Text\n1,a\n", [], "The rows have: id, Text"),
        ("text\n", [], "has no rows"),
        ("text\na\n", ["--out", "rows.csv"], "a file of their own"),
        ("text\na\n", ["--out", "a.doc"], "ends in one of"),
        ("text\na\n", ["--checkpoint", "p.lmql"], "is no checkpoint"),
    ],
)
def test_a_mistake_names_its_cause_and_leaves_no_file(run, content, words, message, tmp_path):
    code, _, complaint = run(content, *words)
    assert code == 2 and message in complaint
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p.lmql", "rows.csv"]


def test_text_stays_text_in_a_spreadsheet(run):
    texts = ["=1+1", "+A1", " @SUM(1)", "-2+3", "-2", "007", "a\x07"]
    rows = json.dumps([{"text": text, "=B1": 2**53 + 1} for text in texts])
    for out in "out.csv", "out.xlsx":
        assert run(rows, "--out", out, name="rows.json")[0] == 0
    with open("out.csv", encoding="utf-8-sig") as file:
        header, *lines = csv.reader(file)
    assert header[1] == "'=B1"
    assert [line[2] for line in lines] == [f"'{text}" for text in texts[:4]] + texts[4:]
    cells = [cell for line in openpyxl.load_workbook("out.xlsx").active["A:C"] for cell in line]
    assert {cell.data_type for cell in cells} == {"s"}
    assert {"=1+1", "007", str(2**53 + 1)} <= {cell.value for cell in cells}
    assert json.loads(run(None, "--json", name="out.xlsx")[1].splitlines()[5])["text"] == "007"


def test_a_failed_row_is_written_and_is_the_only_one_to_run_again(run):
    code, printed, complaint = run("id,text\n1,a\n2,#N/A\n", program=PROGRAM)
    assert code == 1 and "Row 2: EmptyCell: text is empty" in complaint
    assert len(printed.splitlines()) == 3
    code, _, complaint = run("id,text\n1,a\n2,b\n", program=PROGRAM)
    assert code == 0 and "2 of 2 rows done, 1 of them earlier" in complaint


def test_a_killed_batch_resumes_and_loses_only_the_rows_in_flight(tmp_path):
    program = (
        'import os, signal\nsample\n"{text}:[X]" where len(X) == 3\n'
        'open("ran", "a").write(text + "\\n")\n'
        'if text == "70" and not os.path.exists("killed"):\n'
        '    open("killed", "w")\n    os.kill(os.getpid(), signal.SIGKILL)'
    )
    (tmp_path / "p.lmql").write_text(program)
    (tmp_path / "rows.csv").write_text("text\n" + "\n".join(map(str, range(100))))
    command = [sys.executable, "-m", "lmmagic", "run", "p.lmql", "--over", "rows.csv"]
    command += ["--model", "random", "--out", "out.jsonl", "--checkpoint", "kept.jsonl"]
    assert subprocess.run(command, cwd=tmp_path).returncode == -signal.SIGKILL
    assert not (tmp_path / "out.jsonl").exists()
    before = (tmp_path / "kept.jsonl").read_text()
    subprocess.run(command, cwd=tmp_path, check=True)
    ran = sorted(map(int, (tmp_path / "ran").read_text().split()))
    assert ran == sorted([*range(100), 70])
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [row["text"] for row in rows] == [str(n) for n in range(100)]
    assert json.dumps(rows[0]["X"]) in before and all(len(row["X"]) == 3 for row in rows)
