"""`%%lmql`, `%%assert` and `%lm`."""

from __future__ import annotations

from typing import Any

import traitlets
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand

from lmmagic.assertions.handlers import DEFAULT_RETRIES, REPAIRS
from lmmagic.errors import Location, OptionError, QuerySyntaxError, did_you_mean
from lmmagic.interrupts import whole_imports
from lmmagic.models import registry
from lmmagic.notebook import help
from lmmagic.notebook.history import cell_number, history_of
from lmmagic.notebook.options import LM_COMMANDS, VIEWS, model_named, parse_options, split
from lmmagic.notebook.tracebacks import short_errors


@magics_class
class LMMagics(Magics):
    """Set the defaults with `%config LMMagics.model = "..."`, or in an IPython config file."""

    model = traitlets.Unicode(None, allow_none=True, help="The default model.").tag(config=True)
    seed = traitlets.Int(None, allow_none=True, help="The default seed.").tag(config=True)
    retries = traitlets.Int(DEFAULT_RETRIES, help="Of each assertion in %%assert.").tag(config=True)
    repair = traitlets.Enum(REPAIRS, REPAIRS[0]).tag(config=True)
    view = traitlets.Enum(VIEWS, None, allow_none=True, help="How runs are shown.").tag(config=True)

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._history = history_of(shell)

    @traitlets.observe("model")
    def _model_changed(self, change: Any) -> None:
        registry.set_default_model(change["new"])

    @no_var_expand
    @cell_magic
    def lmql(self, line: str, cell: str) -> None:
        """Run a prompt with holes and constraints. Its holes become notebook variables.

        %%lmql [NAME] [options]

            NAME             also bind the cell as a query, to be called as NAME(input=...)
            --model ID       a hub name, a folder, a GGUF file, a server, or a variable
            --seed N         make sampling repeatable
            --retries N      how often a false assert or suggest may decode its hole again
            --repair HOW     guided, or the feedback alone
            --literal        add nothing to the prompt; masks alone shape the values
            --thinking N     let the model write up to N free tokens before it answers
            --out VAR        put the result in VAR
            --define         bind NAME and run nothing
            --over ROWS      run once for each row of a DataFrame or a list of dicts
            --checkpoint F   keep finished rows in the file F, and compute only the rest
            --view HOW       widget, html, text or none

        A string on a line of its own is part of the prompt. [X] is a hole for the model to
        fill, {x} inserts a value, and {:user} begins a chat turn. The other lines are Python.

            %%lmql
            "Review: {review}\\n"
            "In short:[SUMMARY]" where STOPS_AT(SUMMARY, ".") and len(WORDS(SUMMARY)) < 20
            "\\nStars (1-5): [STARS: int]" where 1 <= STARS <= 5
            "\\nThe mood is[MOOD]" distribution MOOD in [" good", " bad"]

            %%lmql --seed 1 --out names
            sample(n=3, temperature=0.8)
            "{:user}Name my cat.{:assistant}[NAME]" where REGEX(NAME, "[A-Z][a-z]{2,9}")

        `where` takes any Python condition. These become masks: X in [...], "text" in X,
        len(X), len(WORDS(X)), len(SENTENCES(X)), len(TOKENS(X)), REGEX, INT, STARTS_WITH,
        STOPS_AT and STOPS_BEFORE. Tab completes options, operators, holes and variables.
        """
        self._run("lmql", line, cell, retries=0)

    @no_var_expand
    @cell_magic("assert")  # type: ignore[arg-type]
    def assert_(self, line: str, cell: str) -> None:
        """As %%lmql, but a false `assert` or `suggest` decodes its hole again, twice at most.

        It takes the options of %%lmql. An `assert` that stays false raises, and a `suggest` warns.

            %%assert
            "{:user}Write a tweet about {topic}.{:assistant}[TWEET]"
            assert len(TWEET) <= 280, "Keep it within 280 characters."
            suggest "#" not in TWEET, "No hashtags."

            %%assert --retries 3
            pred = quiz(question=question)  # a DSPy module, or a named query
            assert answer in pred.choices, "Include the answer."
        """
        self._run("assert", line, cell, retries=self.retries)

    def _run(self, magic: str, line: str, body: str, retries: int) -> None:
        with short_errors(self.shell), whole_imports():
            options = parse_options(magic, line)
            if not body.strip():
                raise OptionError(f'The cell is empty. Under %%{magic}, try: "Hello,[WHO]"')
            defaults = {"seed": self.seed, "retries": retries, "repair": self.repair}
            from lmmagic.notebook.cells import Cell  # brings numpy and llguidance

            options.view = options.view or self.view
            cell = Cell(self.shell, f"%%{magic} {line}", body, options, defaults)
            number = cell_number(self.shell)
            try:
                cell.run()
            finally:
                self._history.add(cell.identity, number, cell.value, cell.explorer)

    def refuse_late(self, number: int, header: str) -> None:
        """Runs in place of a cell that has code above its magic."""
        with short_errors(self.shell):
            raise QuerySyntaxError(
                f"{header.split()[0]} must be the first line of its cell, so nothing was run. "
                "Move the code above it to a cell of its own, or below it, where Python runs too.",
                Location(number, 0, header),
            )

    @no_var_expand
    @line_magic
    def lm(self, line: str) -> Any:
        """Show or change what the magics use.

        %lm               the settings and the loaded models
        %lm model ID      load a model and make it the default
        %lm unload [ID]   free one model, or all
        %lm last          the result of the latest cell, as in `result = %lm last`
        %lm run 7.2       the result of Run 2 of the cell In [7]; 7 alone is the cell's own run
        %lm explorer [7]  that cell's runs, or the latest cell's, for the widgets
        %lm help [WORD]   what an operator or a decoder does, as does STOPS_AT?
        """
        with short_errors(self.shell), whole_imports():
            match split(line):
                case []:
                    print(self._summary())
                case ["model", name]:
                    assert self.shell is not None
                    chosen = model_named(name, self.shell.user_ns)
                    loaded = registry.model(chosen)
                    registry.set_default_model(chosen)
                    print(f"The default model is {loaded.name} ({loaded.details}).")
                case ["unload", *names] if len(names) < 2:
                    print(f"Unloaded {', '.join(registry.unload(*names)) or 'nothing'}.")
                case ["last"]:
                    return self._history.last
                case ["run", *place]:
                    return self._history.run(" ".join(place))
                case ["explorer", *cell] if len(cell) < 2:
                    return self._history.explorer(*cell)
                case ["help", *topic] if len(topic) < 2:
                    print(help.page(*topic))
                case [word, *_]:
                    uses = "%lm with model ID, unload [ID], last, run N, explorer [N] or help"
                    raise OptionError(f"Use {uses}.{did_you_mean(word, LM_COMMANDS)}")
        return None

    def _summary(self) -> str:
        loaded = [f"{model.name} ({model.details})" for model in registry.loaded_models()]
        settings = {
            "model": registry.default_model(),
            "seed": self.seed,
            "retries": f"{self.retries} in %%assert",
            "repair": self.repair,
            "view": self.view or "automatic",
            "loaded": ", ".join(loaded) or "nothing yet",
        }
        return "\n".join(f"{name:8} {value}" for name, value in settings.items())
