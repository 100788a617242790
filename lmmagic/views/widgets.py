"""The views as ipywidgets. Given an explorer, they can also branch, edit, search and run again."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import anywidget
import traitlets

from lmmagic.errors import LMMagicError, OptionError, summary
from lmmagic.interrupts import uninterrupted
from lmmagic.trace import Hole, Match, Result, Variant
from lmmagic.views import html, panel, text, tools
from lmmagic.views.comparison import side_by_side
from lmmagic.views.markup import RED, Content, Markup, join, note
from lmmagic.views.page import Page, asset

Watcher = Callable[[Result], None]


@runtime_checkable
class Explorer(Protocol):
    """What the widgets ask of the kernel. `lmmagic.explore` makes one."""

    runs: list[Variant]
    shown: Variant
    listeners: list[Callable[[], None]]
    max_runs: int

    @property
    def unprotected(self) -> list[str]: ...

    def compared(self) -> tuple[Variant, Variant] | None: ...

    def obstacle(self, hole: Hole) -> str: ...

    def settings(self) -> tuple[dict[str, Any], dict[str, Any]]: ...

    def show(self, run: Variant) -> None: ...

    def search(self, hole: Hole, index: int, text: str) -> list[Match]: ...

    def pick(
        self, hole: Hole, index: int, token: Sequence[int], watch: Watcher | None
    ) -> Variant: ...

    def edit(self, hole: Hole, text: str, watch: Watcher | None) -> Variant: ...

    def rerun(
        self, inputs: Mapping[str, Any], options: Mapping[str, Any], watch: Watcher | None
    ) -> Variant: ...


Source = Result | Sequence[Result] | Explorer


class Inspector(anywidget.AnyWidget):
    """Holes, masks and attempts together, as a cell shows them."""

    _esm = str(asset("widget.js"))
    key = traitlets.Unicode().tag(sync=True)
    html = traitlets.Unicode().tag(sync=True)
    version = traitlets.Int().tag(sync=True)  # of the record; a request names the one that it saw
    explores = traitlets.Bool().tag(sync=True)

    def __init__(self, source: Source, **options: Any) -> None:
        self.explorer = source if isinstance(source, Explorer) else None
        self._results = [] if self.explorer else _results_of(source)
        self._page = Page()
        super().__init__(key=uuid.uuid4().hex, explores=bool(self.explorer), **options)
        if self.explorer:
            self.explorer.listeners.append(self._refresh)
            self.on_msg(self._receive)
        self._refresh()

    @property
    def results(self) -> list[Result]:
        """Those that the widget shows now."""
        return self.explorer.shown.results if self.explorer else self._results

    def close(self) -> None:
        if self.comm is not None:
            if self.explorer:
                self.explorer.listeners.remove(self._refresh)
            self.layout.close()
        super().close()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return data | {"text/plain": text.render(self.results), "text/html": self.html}, metadata

    def _contents(self, page: Page) -> Content:
        live = self.explorer
        return [
            html.everything(page, self.results),
            tools.exploration(page, live.compared(), live.unprotected) if live else None,
            html.usage(self.results[0]),
        ]

    def _standing(self, run: Variant) -> Content:
        return tools.standing_in_widget()

    def _publish(self, record: Markup) -> None:
        self.html = str(record)

    def _refresh(self) -> None:
        """An interrupt waits, so that the page is never left a run behind the kernel."""
        with uninterrupted(), self.hold_sync():
            self._page, self.version = Page(), self.version + 1
            self._publish(self._record(self._page))

    def _record(self, page: Page) -> Markup:
        if not (live := self.explorer):
            return html.finished(page, self._contents(page), link=self.key)
        return html.finished(
            page,
            tools.runs_bar(live.runs, live.shown, self._standing(live.shown), live.max_runs),
            self._contents(page),
            obstacle=live.obstacle,
            link=self.key,
            version=self.version,
            explored="" if live.shown.number > 1 else None,
        )

    def _receive(self, widget: Any, request: dict[str, Any], buffers: Any) -> None:
        def reply(markup: str, done: bool = False) -> None:
            self.send({"id": request.get("id"), "html": markup, "done": done})

        try:
            reply(self._answer(request, reply), done=True)
        except KeyboardInterrupt:
            reply(note("Interrupted."), done=True)
        except (Exception, SystemExit) as error:  # the user's own program may raise anything
            message = error.message if isinstance(error, LMMagicError) else summary(error)
            reply(note("✗ ", message, colour=RED), done=True)

    def _answer(self, request: dict[str, Any], reply: Callable[[str], None]) -> str:
        explorer, action = self.explorer, request["action"]
        assert explorer is not None
        if action == "hello":
            return ""
        if request["version"] != self.version:
            self.send_state()
            raise OptionError("The run had changed meanwhile, so nothing was done. Try again.")
        if action == "controls":
            return tools.controls(*explorer.settings())

        def watch(result: Result) -> None:
            reply(html.streaming(result))

        match request:
            case {"action": "search", "fields": {"text": wanted}}:
                hole, index = self._place(request)
                return join(panel.matches(hole.steps[index], explorer.search(hole, index, wanted)))
            case {"action": "pick", "tokens": tokens}:
                explorer.pick(*self._place(request), tokens, watch)
            case {"action": "edit", "fields": {"value": value}}:
                hole, _ = self._place(request)
                lead = hole.text[: len(hole.text) - len(hole.text.lstrip(" "))]
                is_exact = value[:1] == " " or value in dict(hole.distribution)
                explorer.edit(hole, value if is_exact else lead + value, watch)
            case {"action": "rerun", "fields": fields}:
                explorer.rerun(*tools.read_controls(fields, explorer.settings()[0]), watch)
            case {"action": "show", "run": number}:
                explorer.show(next(run for run in explorer.runs if run.number == number))
        return ""

    def _place(self, request: Mapping[str, Any]) -> tuple[Hole, int]:
        number, index = map(int, request["at"].split("."))
        return self._page.holes[number], index


class HolesWidget(Inspector):
    """The prompt, each hole's facts, a distribution's bars and the tree of beams or samples."""

    def _contents(self, page: Page) -> Content:
        return [html.holes_only(page, self.results), html.usage(self.results[0])]


class MasksWidget(Inspector):
    """The prompt, open at the token where a mask mattered most."""

    def _contents(self, page: Page) -> Content:
        return html.masks_only(page, self.results)


class AttemptsWidget(Inspector):
    """The assertions by attempt, with each counterexample and its feedback."""

    def _contents(self, page: Page) -> Content:
        return html.attempts_only(page, self.results)


def compare(left: Source, right: Source, titles: tuple[str, str] = ("First", "Second")) -> Any:
    """A widget with two runs side by side."""
    first, second = (_results_of(source)[0] for source in (left, right))
    return _Comparison([first, second], titles)


class _Comparison(Inspector):
    def __init__(self, results: list[Result], titles: tuple[str, str]) -> None:
        self._titles = titles
        super().__init__(results)

    def _contents(self, page: Page) -> Content:
        return side_by_side(page, self.results[0], self.results[1], self._titles)


def _results_of(source: Any) -> list[Result]:
    if isinstance(source, Explorer):
        return source.shown.results
    results = list(source) if isinstance(source, list | tuple) else [source]
    if not results or not all(isinstance(result, Result) for result in results):
        raise OptionError(
            f"A widget shows a Result, a list of them or an explorer, not {source!r:.60}."
        )
    return results
