"""Takes the manual's screenshots: python -m docs.images.screenshots"""

import tempfile
from pathlib import Path

from lmmagic.models.registry import DEFAULT_MODEL
from tests.support.lab_driver import running_lab

HERE = Path(__file__).parent
CELLS = [
    'riddle = "What colour is the sky on a clear day?"\n'
    'question, answer = "When did the First World War end?", "11 November 1918"',
    r"""%%lmql
"Q: {riddle}\n"
"A: The sky is[ANSWER]" where STOPS_AT(ANSWER, ".") and "blue" not in ANSWER and len(ANSWER) < 99
"\nHow sure are you, from 1 to 9? [SURE: int]" where 1 <= SURE <= 9
"\nThat answer is[VERDICT]" distribution VERDICT in [" right", " wrong"]""",
    """%%assert
"{:user}{question}{:assistant}[REPLY]"
assert answer in REPLY, "Give the date as day, month and year."
suggest len(REPLY) <= 60, "Keep it within 60 characters." """,
]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder), DEFAULT_MODEL) as lab:
        notebook = lab.create("pictures.ipynb", CELLS, height=2400, scale=1.5)
        notebook.run(0, 1, 2)
        notebook.record(1).locator(".lmm-prompt [data-at][style*=solid]").first.click()
        notebook.record(1).get_by_role("button", name="Search").wait_for()
        notebook.page.mouse.move(0, 0)
        notebook.evaluate("panel.content.activeCellIndex = 0")
        notebook.cell(1).screenshot(path=HERE / "inspector.png")
        notebook.command("apputils:change-theme", theme="JupyterLab Dark")
        notebook.page.wait_for_selector("body[data-jp-theme-light=false]", state="attached")
        notebook.page.wait_for_selector("#jupyterlab-splash", state="detached")
        notebook.cell(2).screenshot(path=HERE / "attempts.png")


if __name__ == "__main__":
    main()
