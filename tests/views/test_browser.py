"""The views in a real JupyterLab, in Chromium. One server and one kernel serve all the tests.

Those that load a page of their own are slow.
"""

import json
import re

import nbconvert
import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.lab_driver import FINDING_TOYS, needs_chromium, running_lab

pytestmark = [needs_chromium, pytest.mark.xdist_group("browser")]

SET_UP = f"""{FINDING_TOYS}
from tests.support.toys import scripted
cities = [" Paris", " Lyon", " Oslo", " Rome", " Berlin", " there"]
toy = scripted("France is Paris.", "Norway is Oslo.", pieces=cities)
%lm model toy"""
CELLS = [
    f'{SET_UP}\ncountry = "France"; calls = []',
    """%%lmql
calls.append("start"); print("before", country)
"The capital of {country} is[CITY]" where CITY in [" Oslo", " Rome", " Lyon"]
". It costs $1 or $2 <b>in all</b> to see[SIGHT]" where len(TOKENS(SIGHT)) == 4""",
    """%%assert
"The capital of France is [CITY]" where CITY in ["Oslo", "Paris", "Rome"]
assert CITY != "Paris", "Name another city." """,
    """%%lmql
import os, time
"Once upon a time[START]" where START == " there"
time.sleep(0.2)
"[STORY]" where len(TOKENS(STORY)) == 20
while not os.path.exists("seen"):
    time.sleep(0.05)""",
    """import ipywidgets, lmmagic
run = lmmagic.explore('"Two and two make [N: int]" where N > 4')
views = lmmagic.widgets
ipywidgets.HBox([views.HolesWidget(run), views.MasksWidget(run), views.AttemptsWidget(run)])""",
    'print("started", len(calls), "time")',
    '%%lmql --view widget\n"Hello,[WHO]" where WHO in [" world", " moon"]',
    '%%lmql\n"{:user}{country} [SUMMARY]" where REGEX(SUMMARY, "[a]") and len(',
    """%%lmql
import os, time
"[WORD]" where len(WORD) == 4
time.sleep(0.2)
"![MORE]" where len(MORE) == 2
while WORD == "wait":
    time.sleep(0.05)""",
    """%%lmql --model random --seed 1
beam(n=3)
"雪 [A] 🦉 [B]" where len(A) == 20 and len(B) == 20 and "a" not in A """,
    "",
]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab"), "random") as started:
        yield started


@pytest.fixture(scope="module")
def session(lab):
    notebook = lab.create("live.ipynb", CELLS)
    notebook.run(0, 1, 2)
    return notebook


@pytest.fixture
def live(session):
    yield session
    # JupyterLab's debugger logs each of its requests that a restart cuts off.
    assert [error for error in session.errors if "debug_request" not in error] == []


def select_first_token(record):
    record.locator(".lmm-prompt [data-at]").first.click()
    return record.locator(".lmm-dock")


def test_a_run_streams(live):
    live.start(3)
    expect(live.cell(3)).to_contain_text(re.compile("timeSTART thereSTORY.+Writing…", re.S))
    (live.path.parent / "seen").touch()
    expect(live.record(3)).to_contain_text("21 tokens written")


def test_prints_survive_and_text_stays_text(live):
    expect(live.cell(1).locator(".jp-OutputArea-output").first).to_have_text("before France")
    expect(live.record(1).locator(".lmm-prompt")).to_contain_text("$1 or $2 <b>in all</b>")
    expect(live.cell(1).locator("mjx-container")).to_have_count(0)


def test_click_keys_and_search(live):
    live.run(1)
    dock = select_first_token(live.record(1))
    expect(dock).to_contain_text(re.compile("wanted ·Paris .* removed by CITY in"))
    dock.get_by_label("Token to look for").fill("Berlin")
    live.page.keyboard.press("Enter")
    expect(dock.locator("[data-part=found] tbody tr").first).to_contain_text(
        re.compile("·Berlin.*✗ CITY in")
    )
    live.record(1).locator(".lmm-prompt").focus()
    for key, title in [("End", "step 4 of 4"), ("ArrowLeft", "step 3 of 4"), ("Home", "CITY")]:
        live.page.keyboard.press(key)
        expect(dock.locator(".lmm-title")).to_contain_text(title)
    live.page.keyboard.press("Escape")
    expect(dock).to_have_count(0)


def test_branch_edit_and_compare(live):
    live.run(0, 1)
    dock = select_first_token(live.record(1))
    dock.get_by_label("Token to look for").fill("Rome")
    live.page.keyboard.press("Enter")
    dock.locator("[data-part=found]").get_by_role("button").first.press("Enter")
    expect(live.record(1).locator(".lmm-comparison")).to_contain_text("Run 2: ' Rome' in CITY")
    expect(live.record(1).locator(".lmm-prompt")).to_be_focused()
    dock = select_first_token(live.record(1))
    for text, shown in [("Paris", "' Paris' breaks"), ("Oslo", "Run 3: CITY edited")]:
        dock.get_by_label("New value").fill(text)
        dock.get_by_role("button", name="Decode on").click()
        expect(live.cell(1)).to_contain_text(shown)
    live.run(5)
    expect(live.cell(5)).to_contain_text("started 1 time")
    live.record(1).get_by_role("button", name="Run 1: original").click()
    expect(live.cell(1).locator(".lmm-comparison th").last).to_have_text("Run 1: original")


def test_controls_run_it_again(live):
    live.run(1)
    live.record(1).get_by_text("Explore", exact=True).click()
    live.record(1).get_by_label("country").fill("Norway")
    live.record(1).get_by_label("temperature").fill("0.1")
    live.record(1).get_by_role("button", name="Run again").click()
    # Until then there are two prompts: the record's, and that of the run which streams.
    expect(live.cell(1)).to_contain_text("Showing Run 2: other country, temperature 0.1")
    expect(live.cell(1).locator(".lmm-prompt")).to_contain_text("Norway isCITY Oslo")
    expect(live.cell(1).get_by_text("before Norway")).to_be_visible()
    expect(live.cell(1).get_by_text("before France", exact=True)).to_be_hidden()


@pytest.mark.slow
def test_a_reload_and_a_second_tab_show_what_the_kernel_has_and_a_save_the_cells_own(lab, live):
    live.run(1)
    live.edit(1, "Rome")
    expect(live.cell(1)).to_contain_text("Showing Run 2: CITY edited")
    assert "Run 2" not in json.dumps(live.save().cells[1])
    lab.load(live)
    expect(live.cell(1)).to_contain_text("Showing Run 2: CITY edited")
    other = lab.open("live.ipynb")
    expect(other.cell(1)).to_contain_text("Showing Run 2: CITY edited")
    other.edit(1, "Oslo")
    for tab in other, live:
        expect(tab.cell(1)).to_contain_text("Showing Run 3: CITY edited")
    other.page.close()
    code = live.cell(1).locator(".lmm-standing code").inner_text()
    live.run_instead(10, f"{code}\nresult")
    expect(live.cell(10).locator(".lmm-prompt")).to_contain_text("CITY Oslo")
    live.record(1).get_by_role("button", name="Run 1: original").click()
    expect(live.cell(1)).to_contain_text("It is the cell’s own run")
    expect(live.cell(1).get_by_text("before France", exact=True)).to_be_visible()
    live.errors.clear()  # JupyterLab's own, of the requests that a reload cuts off


def test_an_interrupt_during_a_tool_leaves_the_tools_working(live):
    live.run(8)
    live.edit(8, "wait")
    expect(live.cell(8)).to_contain_text("Writing…")
    live.command("notebook:interrupt-kernel")
    expect(live.cell(8)).to_contain_text("Stopped. KeyboardInterrupt")
    expect(live.cell(8)).not_to_contain_text("Writing…")
    live.edit(8, "done")
    expect(live.cell(8)).to_contain_text("Showing Run 3: WORD edited")


def test_jupyterlabs_shortcuts_work_while_the_record_has_the_focus(live):
    live.run(1)
    press = live.page.keyboard.press
    live.page.evaluate(
        "ran = []; jupyterapp.commands.commandExecuted.connect((_, c) => ran.push(c.id))"
    )
    dock = select_first_token(live.record(1))
    cells = live.page.locator(".jp-Notebook .jp-Cell").count()
    dock.get_by_label("Token to look for").press_sequentially("add x")
    assert live.page.locator(".jp-Notebook .jp-Cell").count() == cells
    press("Control+s")
    live.page.wait_for_function("ran.includes('docmanager:save')")
    press("Escape")
    expect(live.record(1).locator(".lmm-prompt")).to_be_focused()
    press("Escape")
    expect(live.cell(1)).to_be_focused()
    select_first_token(live.record(1))
    key = live.record(1).get_attribute("data-link")
    press("Shift+Enter")
    expect(live.cell(1).locator(f".lmm[data-link]:not([data-link='{key}'])")).to_be_visible()


def test_an_option_that_was_scored_has_a_button(live):
    live.run_instead(10, '%%lmql\n"{:user}Pick.{:assistant}[T]" where T in ["tea", "milk"]')
    expect(live.cell(10)).to_contain_text("Each option was scored whole")
    live.cell(10).get_by_role("button", name="Branch").click()
    expect(live.cell(10).locator(".lmm-comparison")).to_contain_text(
        re.compile("tea.*milk|milk.*tea")
    )


def test_the_oldest_cell_says_that_its_tools_have_gone(live):
    limit = "from lmmagic.notebook import inspectors; inspectors.MAX_LIVE_CELLS = {}"
    live.run(1)
    live.edit(1, "Rome")
    expect(live.cell(1)).to_contain_text("Showing Run 2")
    live.run_instead(10, limit.format(2))
    live.run(8, 2)
    live.run_instead(10, limit.format(8))
    expect(live.cell(1).get_by_text("Search, Branch and Edit are off")).to_be_visible()
    expect(live.cell(1)).not_to_contain_text("Showing Run 2")
    expect(live.cell(8).get_by_text("Search, Branch and Edit are off")).to_be_hidden()


def test_a_narrow_page_has_nothing_beyond_its_edge(live):
    live.run(9)
    live.page.set_viewport_size({"width": 420, "height": 900})
    try:
        for index in 1, 9:
            select_first_token(live.record(index))
            parts = live.record(index).locator(".lmm-tree:visible, .lmm-scroll:visible")
            wide = "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText)"
            assert parts.count() > 2 and parts.evaluate_all(wide) == []
            prompt, holes = (
                live.record(index).locator(part).first.bounding_box()["width"]
                for part in (".lmm-prompt", ".lmm-holes")
            )
            assert holes == pytest.approx(prompt, abs=2)
    finally:
        live.page.set_viewport_size({"width": 1280, "height": 900})


def test_a_hebrew_line_runs_from_right_to_left_around_its_hole(live):
    live.run_instead(10, '%%lmql\n"אני גר [A] מאז [B]" where A == "בחיפה" and B == "2019"')
    parts = live.record(10).locator(".lmm-prompt .lmm-hole > span").all()
    lefts = [part.bounding_box()["x"] for part in parts]
    assert len(lefts) == 4 and lefts == sorted(lefts, reverse=True)


def test_attempts_can_be_inspected(live):
    record = live.record(2)
    expect(record.locator(".lmm-grid")).to_contain_text("CITY != 'Paris'✗ false✓ held")
    expect(record.locator(".lmm-feedback")).to_contain_text("Name another city.")
    record.get_by_text("Its prompt and tokens").click()
    expect(select_first_token(record.locator(".lmm-attempt").first)).to_contain_text("Paris")


def test_widgets_in_a_layout_move_together(live):
    live.run(4)
    holes, masks, attempts = (live.cell(4).locator(".lmm").nth(index) for index in range(3))
    masks.get_by_label("New value").fill("22")
    assert min(view.bounding_box()["width"] for view in (holes, masks, attempts)) > 300
    masks.get_by_role("button", name="Decode on").click()
    expect(holes.locator(".lmm-prompt")).to_contain_text("make N22")
    expect(attempts).to_contain_text("no assertion")
    live.run(6)
    expect(live.cell(6).locator(".lmm-widget .lmm")).to_be_visible()
    expect(live.cell(6).locator(".lmm:visible")).to_have_count(1)
    for index in (4, 6):  # a saved view of a widget is an error of JupyterLab's once it has gone
        live.evaluate(f"panel.content.widgets[{index}].model.outputs.clear()")


def test_highlighting_and_completion(live):
    editor = live.cell(7).locator(".cm-content")
    expect(editor.locator(".cm-lmmagic-hole")).to_have_text(["[SUMMARY]"])
    expect(editor.locator(".cm-lmmagic-placeholder")).to_have_text(["{country}"])
    expect(editor.locator(".cm-lmmagic-keyword")).to_have_text(["%%lmql", "where", "and"])
    expect(live.cell(0).locator("[class*=cm-lmmagic]")).to_have_count(0)
    editor.click()
    live.page.keyboard.press("Control+End")
    live.page.keyboard.type("SUMM")
    offer = live.page.locator(".jp-Completer-item:visible", has_text="SUMMARY")
    for _ in range(30):  # JupyterLab drops an answer that takes over a second, as a first one may
        live.page.keyboard.press("Tab")
        live.page.wait_for_timeout(1500)
        if offer.count():
            offer.click()
        if "len(SUMMARY" in editor.inner_text():
            break
    expect(editor).to_contain_text("len(SUMMARY")


@pytest.fixture(scope="module")
def saved(session):
    session.run(0, 1)
    session.edit(1, "Oslo")
    expect(session.cell(1)).to_contain_text("Showing Run 2")
    notebook = session.save()
    session.evaluate("panel.sessionContext.restartKernel()")
    return notebook


def assert_readable(page):
    """With no script, the holes, the masks and the attempts are all there."""
    first = page.locator("details:has(> summary b:text-is('Masks'))").first
    first.locator("summary").first.click()
    expect(first.get_by_text("which was removed by").first).to_be_visible()
    expect(page.get_by_text("$1 or $2 <b>in all</b>").last).to_be_visible()
    expect(page.get_by_text("✗ Name another city.")).to_be_visible()
    expect(page.get_by_text("Run the cell again, or else").first).to_be_visible()
    expect(page.get_by_text("change inputs, temperature or seed").first).to_be_hidden()


def assert_quiet(notebook):
    """But for the error that ipywidgets logs on any notebook that is opened with no kernel."""
    known = re.compile(r"null \(reading 'kernel'\)\s+at .*/jupyterlab-manager/")
    assert [error for error in notebook.errors if not known.search(error)] == []


def test_tools_go_with_the_kernel(live, saved):
    expect(live.record(1).get_by_text("Search, Branch and Edit are off")).to_be_visible()
    expect(live.record(1).get_by_text("Explore", exact=True)).to_be_hidden()
    expect(live.cell(1)).not_to_contain_text("Run 2")
    assert "widgets" not in saved.metadata and "widget-view" not in json.dumps(saved)


@pytest.mark.slow
def test_reopened_without_a_kernel(lab, session, saved):
    session.close()
    reopened = lab.open("live.ipynb", kernel=False)
    dock = select_first_token(reopened.record(1))
    expect(dock).to_contain_text("removed by CITY in")
    expect(dock.get_by_role("button", name="Search")).to_be_hidden()
    assert_quiet(reopened)


@pytest.mark.slow
def test_reopened_untrusted(lab, saved):
    nbformat.write(
        nbformat.from_dict(saved | {"metadata": {"from": "elsewhere"}}), lab.folder / "sent.ipynb"
    )
    reopened = lab.open("sent.ipynb", kernel=False)
    expect(reopened.cell(2)).to_contain_text("Attempt 2")
    expect(reopened.page.locator("[data-packed]")).to_have_count(0)
    assert_readable(reopened.page)
    assert_quiet(reopened)


@pytest.mark.slow
def test_exported_and_read_without_javascript(lab, saved):
    exported, _ = nbconvert.HTMLExporter().from_notebook_node(saved)
    page = lab.browser.new_page(java_script_enabled=False)
    page.set_content(exported)
    assert_readable(page)


@pytest.mark.slow
def test_without_anywidgets_front_end(lab):
    """As after installing into a server that is already running."""
    notebook = lab.create(
        "old.ipynb", ['%%lmql --model random\n"[X]" where X == "ab"'], without="anywidget"
    )
    notebook.run(0)
    expect(select_first_token(notebook.record(0))).to_contain_text("removed by X == 'ab'")
    expect(notebook.record(0).get_by_text("Explore", exact=True)).to_be_hidden()
    assert "anywidget" in "".join(notebook.errors)
