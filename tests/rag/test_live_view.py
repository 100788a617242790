from types import SimpleNamespace

from lmmagic import progress
from lmmagic.notebook import stages


def test_a_cell_has_one_output_for_its_stages_and_it_empties_at_the_end(monkeypatch):
    outputs, before_cell = [], []

    class Display:
        is_live = True

        def __init__(self, shell, view):
            outputs.append(frames := [])
            self.show = lambda plain, markup: frames.append(markup)
            self.results = lambda results: frames.append("")

    monkeypatch.setattr(stages, "Display", Display)
    monkeypatch.setattr(progress, "watchers", [])
    events = SimpleNamespace(register=lambda name, callback: before_cell.append(callback))
    stages.watch(SimpleNamespace(events=events))
    for calls in "ab", "c":
        before_cell[0](None)
        for name in calls:
            progress.show(SimpleNamespace(to_html=name.upper))
            progress.show(None)
    assert outputs == [["A", "", "B", ""], ["C", ""]]
