"""The stated limits. Each is far above what programs bring, and docs/limits.md gives its cost."""

PROGRAM_CHARACTERS = 1_000_000
NESTED_QUERIES = 100

# Of one hole.
HOLE_TOKENS = 3_000  # of a structured value or an assistant's turn, where no clause sets a bound
OPTIONS = 250_000
OPTION_BYTES = 2_500_000  # of all its options together, in UTF-8
DISTRIBUTION_VALUES = 10_000
CONDITIONS = 5_000  # each phrase of a list, or item of any() or all(), is one
CONDITION_DEPTH = 16  # of `and` within `or`
PASSAGE_CHARACTERS = 200_000  # in `X in passage`
SHORTEST_VALUE = 20_000  # the greatest least length that it can be asked for
REGEX_CHARACTERS = 100_000
REGEX_WORD_CLASSES = 1_000  # each \w stands for some 700 ranges of Unicode
REGEX_DEPTH = 50
GRAMMAR_CHARACTERS = 1_000_000  # of a Lark grammar or a JSON Schema
SCHEMA_DEPTH = 100
SCHEMA_BRANCHES = 20_000  # of anyOf and oneOf, once allOf has multiplied them out

SAMPLES = 1024
BEAMS = 256  # a search's n, b and k: each of n hypotheses weighs n next steps
RETRIES = 100

SEARCH_RESULTS = 1000
PIPELINE_PASSAGES = 100
QUESTION_CHARACTERS = 2_000
EVIDENCE_WORDS = 20_000
SUB_QUERIES = 20
