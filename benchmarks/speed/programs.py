"""The jobs' programs, which lmmagic and LMQL both run."""

from typing import Any

from benchmarks.speed.jobs import LABELS, MOODS, SHOTS

RECORD = r"""
'{text}\nAs JSON: {{"name": "[NAME]' where STOPS_BEFORE(NAME, '"') and len(TOKENS(NAME)) < 13
'", "age": [AGE]' where REGEX(AGE, "[0-9]{1,3}")
', "city": "[CITY]' where STOPS_BEFORE(CITY, '"') and len(TOKENS(CITY)) < 13
'", "job": "[JOB]' where STOPS_BEFORE(JOB, '"') and len(TOKENS(JOB)) < 13
'"}}'
"""
FEW_SHOT = r"""
"{shots}Review: {text}\nIn short:[S]" where len(TOKENS(S)) < 17 and STOPS_BEFORE(S, "\n")
"\nMood: [MOOD]" where MOOD in moods
"""
LABEL = r'"{text}\nTopic: [X]" where X in labels'
FREE = '"{text}[X]" where len(TOKENS(X)) < 49'
SHORT = '"{text}[X]" where len(TOKENS(X)) < 17'
EDITED = r"""
"{text}\nQ: What is this person like?\nA: This person[S]" where len(TOKENS(S)) < 17
"\nQ: QUESTION\nA: This person[A]" where len(TOKENS(A)) < 9
"""
REPLY = '"{prompt}[X]" where len(TOKENS(X)) < 25'
ROW = r"""
"Review: {text}\nIn short:[S]" where len(TOKENS(S)) < 9 and STOPS_BEFORE(S, "\n")
"\nMood: [MOOD]" where MOOD in moods
"""


class PlainJobs:
    """The jobs that are one call of a program, in either engine."""

    def _values(self, source: str, **inputs: Any) -> Any:
        raise NotImplementedError

    def record(self, text: str) -> Any:
        return self._values(RECORD, text=text)

    def shots(self, text: str) -> Any:
        return self._values(FEW_SHOT, shots=SHOTS, text=text, moods=MOODS)

    def label(self, text: str) -> Any:
        return self._values(LABEL, text=text, labels=LABELS)

    def free(self, text: str) -> Any:
        return self._values(FREE, text=text)

    def edit(self, text: str, question: str) -> Any:
        return self._values(EDITED.replace("QUESTION", question), text=text)
