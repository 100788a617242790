"""What stands above a table's rows: the score, where it was lost, and how runs compare."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator

from lmmagic.tables.comparisons import Comparison
from lmmagic.tables.evaluations import Evaluation, axes
from lmmagic.tables.statistics import are_shares
from lmmagic.tables.table import Table
from lmmagic.views import wording
from lmmagic.views.markup import (
    GREEN,
    GREY,
    RED,
    Content,
    Markup,
    badge,
    bar,
    faint,
    note,
    section,
    table,
    tag,
    tint,
    verbatim,
)
from lmmagic.views.tables import cells
from lmmagic.views.tables.sheets import Sheet, confusion_group

_MATRIX_LABELS, _CONFUSIONS, _FIELDS = 12, 8, 40


def summary(sheet: Sheet) -> Content:
    shown = sheet.shown
    rows = wording.counted(len(sheet.rows), "row")
    if isinstance(shown, Comparison):
        notes = [_troubles(one, f"{name}: ") for name, one in sheet.tables.items()]
        return [tag("div", tag("b", f"Comparison on {rows}")), _comparison(sheet, shown), notes]
    is_evaluation = isinstance(shown, Evaluation)
    title = f"Evaluation of {shown.name}" if is_evaluation else shown.name
    heading = tag("div", tag("b", title), " ", faint(" · ".join([rows, *_costs(shown)])))
    scores = _evaluation(shown) if isinstance(shown, Evaluation) else None
    return [heading, scores, _troubles(shown), map(note, shown.heading.notes)]


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _costs(shown: Table) -> Iterator[str]:
    results = (result for row in shown.rows for result in row.results[:1])
    yield from list(dict.fromkeys(r.model.rpartition("/")[2] for r in results if r.model))[:2]
    yield f"{wording.counted(sum(row.generated_tokens for row in shown.rows), 'token')} written"
    if shown.seconds:
        yield duration(shown.seconds)
    if reused := sum(row.reused for row in shown.rows):
        yield f"{reused:,} from the checkpoint"


def _troubles(shown: Table, whose: str = "") -> Content:
    left = sum(not row.is_finished for row in shown.rows)
    stopped = [f"{whose}Interrupted, with {wording.counted(left, 'row')} not run."] * bool(left)
    errors = Counter(row.error for row in shown.rows if row.error)
    common = [(error, count) for error, count in errors.most_common(2) if count > 1]
    return [
        map(note, stopped),
        [
            note(f"{whose}{n:,} rows: ", wording.brief(error, 400), colour=RED)
            for error, n in common
        ],
    ]


def _evaluation(evaluation: Evaluation) -> Content:
    return [
        _score(evaluation),
        _fields(evaluation),
        [_confusions(evaluation, path) for path in list(evaluation.heading.gold)[:3]],
        _assertions(evaluation),
    ]


def _score(evaluation: Evaluation) -> Content:
    scores, mean = evaluation.scores, evaluation.score
    if mean is None:
        return None
    remarks = [f"95% interval {span}"] if (span := _span(evaluation)) else []
    if evaluation.is_accuracy:
        remarks.insert(0, f"{round(sum(scores)):,} of {len(scores):,}")
    if evaluation.heading.metric not in ("", "<lambda>"):
        remarks.append(f"by {evaluation.heading.metric}")
    if unscored := sum(row.is_finished and row.score is None for row in evaluation.rows):
        remarks.append(f"{wording.counted(unscored, 'row')} with no usable gold left out")
    words = ("{} right" if evaluation.is_accuracy else "Mean score {}").format(
        evaluation.spelt(mean)
    )
    headline = tag("b", words, style="font-size:150%")
    return tag("div.lmm-score", headline, " ", _range(evaluation), " ", faint(" · ".join(remarks)))


def _span(evaluation: Evaluation) -> str:
    ends = evaluation.interval
    return " to ".join(map(evaluation.spelt, ends)) if ends else ""


def _range(evaluation: Evaluation) -> Markup | None:
    """The interval as a band on a track from 0 to 1, which only the style sheet draws."""
    if not (ends := evaluation.interval) or not are_shares(evaluation.scores):
        return None
    style = f"--low:{ends[0]:.1%};--high:{ends[1]:.1%};--mean:{evaluation.score:.1%}"
    return tag("span.lmm-range", style=style)


def _fields(evaluation: Evaluation) -> Content:
    marks = evaluation.field_marks()
    if list(marks) in ([], list(evaluation.heading.gold)[:1]):
        return None
    worst_first = sorted(marks.items(), key=lambda item: statistics.fmean(item[1]))
    lines = [
        [
            verbatim(path),
            bar(statistics.fmean(some)),
            cells.choice(f"wrong {path}", f"{some.count(False):,}") if False in some else "0",
        ]
        for path, some in worst_first[:_FIELDS]
    ]
    shown = table(["Field", "Right", "Wrong rows"], lines, "grid")
    return section("By field", "the worst first", shown, is_open=True)


def _confusions(evaluation: Evaluation, path: str) -> Content:
    counts = Counter((evaluation.label_pairs(path) or {}).values())
    if not counts:
        return None
    down, across = axes(counts)
    if len(across) <= _MATRIX_LABELS and len(down) < counts.total():
        lines = [
            [tag("b", cells.text(wanted, 40)), *(_count(counts, path, wanted, g) for g in across)]
            for wanted in down
        ]
        header = [faint("expected ↓ answer →"), *(cells.text(given, 24) for given in across)]
        return section("Confusion matrix", path, table(header, lines, "matrix"), is_open=True)
    mistakes = [(pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]]
    lines = [
        [*map(cells.text, pair), cells.choice(confusion_group(path, *pair), f"{count:,}")]
        for pair, count in mistakes[:_CONFUSIONS]
    ]
    shown = table(["Expected", "Answer", "Rows"], lines, "grid")
    remark = f"{path}, of {len(across):,} labels"
    is_telling = bool(mistakes) and mistakes[0][1] > 1
    return section("Commonest confusions", remark, shown, is_open=is_telling) if lines else None


def _count(counts: Counter[tuple[str, str]], path: str, wanted: str, given: str) -> Content:
    if not (count := counts[wanted, given]):
        return faint("·")
    share = count / sum(n for (label, _), n in counts.items() if label == wanted)
    shade = tint(GREEN if wanted == given else RED, round(0.1 + 0.45 * share, 2))
    group = confusion_group(path, wanted, given)
    return tag("span", f"{count:,}", style=f"{shade};padding:2px 8px", data_group=group)


def _assertions(evaluation: Evaluation) -> Content:
    lines = [
        [
            [faint(one.kind), " ", verbatim(one.condition), cells.remark(one.message)],
            *(f"{count:,}" for count in (one.passed, one.repaired, one.failed)),
            bar((one.passed + one.repaired) / (one.passed + one.repaired + one.failed or 1)),
        ]
        for one in evaluation.assertions[:_FIELDS]
    ]
    header = ["Check", "Held at once", "Repaired", "Failed", "Holds in the end"]
    return table(header, lines) if lines else None


def _comparison(sheet: Sheet, comparison: Comparison) -> Content:
    lines: list[list[Content]] = []
    numbers = {name: number for number, name in enumerate(sheet.differences)}
    for name, one in comparison.evaluations.items():
        changes: list[Content] = [faint("baseline" if one is comparison.baseline else "–"), ""]
        if found := sheet.differences.get(name):
            changes = [
                cells.choice(
                    f"{verb} {numbers[name]}",
                    badge(f"{len(rows):,} {verb}", colour if rows else GREY),
                )
                for verb, rows, colour in [
                    ("fixed", found.fixed, GREEN),
                    ("broke", found.broke, RED),
                ]
            ]
        reused = sum(row.reused for row in one.rows)
        lines.append(
            [
                tag("b", name),
                tag("b", "–" if one.score is None else one.spelt(one.score)),
                [_range(one), " ", faint(_span(one))],
                [duration(one.seconds), faint(f" ({reused:,} reused)") if reused else None],
                f"{one.generated_tokens:,}",
                f"{sum(r.usage.computed_tokens for row in one.rows for r in row.results[:1]):,}",
                *changes,
            ]
        )
    measure = (
        "Right" if all(one.is_accuracy for one in comparison.evaluations.values()) else "Score"
    )
    header = ["", measure, "95% interval", "Time", "Tokens written", "Computed", "Rows", ""]
    colours = {(True, True): GREEN, (True, False): RED}
    verdicts = [
        note(str(found), colour=colours.get((found.is_significant, found.gain > 0), GREY))
        for found in sheet.differences.values()
    ]
    return [table(header, lines), verdicts]
