"""The table of 1,000 rows in a real JupyterLab, live and saved."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.lab_driver import needs_chromium, running_lab

pytestmark = [needs_chromium, pytest.mark.slow, pytest.mark.xdist_group("table")]

CELLS = [
    """import hashlib, os, time, lmmagic, pandas
teams = ["billing", "sales", "tech"]
noise = lambda n: " ".join(hashlib.sha256(f"{n} {k}".encode()).hexdigest()[:9] for k in range(30))
tickets = pandas.DataFrame(
    {"text": [f"<b>Ticket {n}</b> costs $1 or $2: {noise(n)}" for n in range(1000)],
     "team": [teams[n % 3] for n in range(1000)]}, index=range(5000, 6000))
tickets.loc[5007, "text"] = None
def wait(text):
    if "Ticket 200<" in text:
        time.sleep(0.5)
    while "Ticket 300<" in text and not os.path.exists("seen"):
        time.sleep(0.05)""",
    """%%lmql triage --over tickets[tickets.team != "none"] --out batch
"{text}\\nTeam: [TEAM]" where TEAM in teams
wait(text)""",
    'lmmagic.evaluate(triage, tickets[8:68], gold={"TEAM": "team"})',
    """other = triage.using(model=lmmagic.model("random", seed=1))
lmmagic.evaluate({"first": triage, "other": other}, tickets[8:68], gold={"TEAM": "team"})""",
    'print(batch.corrections()["TEAM"].to_dict())',
]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab"), "random") as started:
        yield started


@pytest.fixture(scope="module")
def live(lab):
    notebook = lab.create("tables.ipynb", CELLS)
    notebook.run(0)
    notebook.start(1)
    expect(notebook.cell(1)).to_contain_text(re.compile(r"\d+ of 1,000 rows, about .* left"))
    expect(notebook.cell(1).locator(".lmm-sheet [data-row]")).to_have_count(10)
    (lab.folder / "seen").touch()
    notebook.run(2, 3)
    yield notebook
    assert notebook.errors == []


def table(notebook, index):
    found = notebook.cell(index).locator(".lmm[data-sheet]:has(.lmm-pager button)")
    expect(found).to_be_visible()
    return found


def lines(shown):
    return shown.locator(".lmm-sheet > tbody > [data-row]")


def sort_by(shown, title):
    header = shown.locator(".lmm-sheet > thead th", has_text=title)
    header.click()
    expect(header).to_have_attribute("aria-sort", "ascending")


def confidences(shown):
    return lines(shown).locator("meter").evaluate_all("all => all.map((meter) => meter.value)")


def test_a_live_table_pages_sorts_filters_and_searches_all_its_rows(live):
    shown = table(live, 1)
    expect(shown).to_contain_text("Rows 1–15 of 1,000")
    expect(lines(shown).first).to_contain_text(re.compile("5007.*text is empty"))
    sort_by(shown, "Row")
    shown.get_by_text("Next ›").click()
    expect(lines(shown).first).to_contain_text("5015<b>Ticket 15</b> costs $1 or $2")
    sort_by(shown, "Confidence")
    assert confidences(shown) == sorted(confidences(shown)) and len(confidences(shown)) == 15
    shown.locator("[data-group=failed]").click()
    expect(lines(shown)).to_have_count(1)
    shown.get_by_text("All 1,000").click()
    shown.get_by_label("Search the rows").fill("TICKET 99")
    expect(shown).to_contain_text("Rows 1–11 of 11")
    shown.get_by_label("Search the rows").fill("")


def test_a_row_opens_into_its_record_and_is_corrected(live):
    shown = table(live, 1)
    shown.get_by_label("Search the rows").fill("ticket 512<")
    expect(lines(shown)).to_have_count(1)
    lines(shown).press("Enter")
    shown.locator(".lmm-opened .lmm-prompt[tabindex]").wait_for()
    shown.locator(".lmm-opened .lmm-prompt [data-at]").first.click()
    expect(shown.locator(".lmm-opened .lmm-dock")).to_be_visible()
    shown.locator(".lmm-correction input").fill("sales")
    shown.locator(".lmm-correction input").press("Enter")
    expect(lines(shown)).to_contain_text("✎ sales")
    expect(shown).to_contain_text("batch.corrections() now has 1 row.")
    live.run(4)
    expect(live.cell(4)).to_contain_text("{5512: 'sales'}")


def test_counts_in_a_summary_lead_to_their_rows(live):
    shown = table(live, 2)
    count = shown.locator("[data-group='TEAM: billing → tech']")
    count.click()
    expect(lines(shown)).to_have_count(int(count.inner_text()))
    expect(lines(shown).first).to_contain_text(re.compile("techbilling.*✗ wrong"))
    shown = table(live, 3)
    broke = shown.locator("[data-group='broke 0']")
    broke.click()
    expect(shown).to_contain_text(f"of {broke.inner_text().split()[0]} ·")
    expect(lines(shown).first).to_contain_text(re.compile("✓.*✗.*broke"))


def test_a_saved_table_is_small_and_works_with_no_kernel(lab, live):
    saved = live.save()
    assert len(json.dumps(saved.cells[1].outputs, indent=1)) < 300_000
    assert "widget-view" not in json.dumps(saved.cells)
    live.close()
    reopened = lab.open("tables.ipynb", kernel=False)
    shown = table(reopened, 1)
    expect(shown).to_contain_text(re.compile(r"keeps the \d+ of 1,000 that matter most"))
    expect(lines(shown).first).to_contain_text("text is empty")
    sort_by(shown, "Confidence")
    least = confidences(shown)
    shown.get_by_text("Next ›").click()
    expect(shown).to_contain_text("Rows 16–30")
    assert least + confidences(shown) == sorted(least + confidences(shown))
    lines(shown).first.click()
    expect(shown.locator(".lmm-opened")).to_contain_text("Team: [TEAM:")
    expect(shown.locator("form")).to_have_count(0)
