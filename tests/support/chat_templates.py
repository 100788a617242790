"""Small chat templates, each with the habits of one family of models, and a tokenizer for them."""

import tokenizers

from lmmagic.models.pytorch.tokenizer import prompt_encoder
from tests.support.toys import tiny_tokenizer


def _chat(before="", reply="{{ m.content }}", prompt="", other="{{ m.content }}"):
    return (
        before + "{% for m in messages %}<|start|>{{ m.role }}"
        "{% if m.role == 'assistant' %}" + reply + "{% else %}{{ '\\n' }}" + other + "{% endif %}"
        "<|end|>{{ '\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant" + prompt + "{% endif %}"
    )


_TOOLS = "{% if tools %}<|start|>tools {{ tools | tojson }}<|end|>{% endif %}"
_CALLS = (
    "{% for c in m.tool_calls or [] %}{{ '<tool_call>\\n' }}{{ c.function | tojson }}"
    "{{ '\\n</tool_call>' }}{% endfor %}"
)
_LAST_THINKS = (
    "{{ '\\n' }}{% if loop.last %}{{ '<think>\\n' + m.reasoning_content | default('') }}"
    "{{ '\\n</think>\\n\\n' }}{% endif %}{{ m.content.split('</think>')[-1] | trim }}" + _CALLS
)
_OFF = "{% if enable_thinking is false %}"
_EMPTY = "{{ '<think>\\n\\n</think>\\n\\n' }}"

TEMPLATES = {
    # Llama 3: a start token, and messages that are trimmed
    "trims": _chat(
        "{{ bos_token or '' }}{{ greeting }}",
        "{{ '\\n' + m.content | trim }}",
        "{{ '\\n' }}",
        "{{ m.content | trim }}",
    ),
    # Qwen3: the model opens its thought, unless the prompt has closed it
    "switch": _chat(_TOOLS, _LAST_THINKS, "{{ '\\n' }}" + _OFF + _EMPTY + "{% endif %}"),
    # Qwen3.5: the prompt opens it
    "opens": _chat(
        _TOOLS,
        _LAST_THINKS,
        "{{ '\\n' }}" + _OFF + _EMPTY + "{% else %}{{ '<think>\\n' }}{% endif %}",
    ),
    # DeepSeek-R1: it always does, and no finished turn shows a thought
    "always": _chat("", "{{ '\\n' + m.content }}", "{{ '\\n<think>\\n' }}"),
    # SmolLM3: the system message has the last word, and calls show only in the instructions
    "flag": _chat(
        "{% set on = '/think' in messages[0].content or enable_thinking is not false "
        "and '/no_think' not in messages[0].content %}{{ 'Think.' if on }}"
        '{% if tools %}{{ tools }} <tool_call>{"name": <name>, "arguments": <json>}</tool_call>'
        "{% endif %}",
        "{{ '\\n' }}{% if not on %}" + _EMPTY + "{% endif %}{{ m.content }}",
        "{{ '\\n' }}{% if not on %}" + _EMPTY + "{% endif %}",
        "{{ m.content.replace('/no_think', '') }}",
    ),
    # gpt-oss: the generation prompt stops before the channel
    "channels": _chat(
        reply="{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|>"
        "<|start|>assistant{% endif %}<|channel|>final<|message|>{{ m.content }}"
    ),
    # Gemma 4: thinking is turned on at the top
    "marked": _chat(
        "{{ '<|think|>' if enable_thinking }}",
        "{{ '\\n' }}{% if m.reasoning %}{{ '<|channel>thought\\n' + m.reasoning + '\\n<channel|>' }}"
        "{% endif %}{{ m.content | trim }}",
        "{{ '\\n' }}",
    ),
    # Vicuna
    "words": "{% for m in messages %}{{ m.role | upper }}: {{ m.content }} {% endfor %}"
    "{{ 'ASSISTANT: ' if add_generation_prompt }}",
    # ChatGLM: a turn's text depends on all before it
    "numbered": _chat(other="{{ loop.index }}. {{ m.content }}"),
}
SPECIAL = ["<|channel|>", "<|message|>", "<|channel>", "<channel|>", "<|think|>"]
ORDINARY = ["<think>", "</think>", "<tool_call>", "</tool_call>"]


def chat_tokenizer(template, kind="byte-level"):
    tokenizer = tiny_tokenizer(kind)
    tokenizer.add_tokens(SPECIAL, special_tokens=True)
    tokenizer.add_tokens([tokenizers.AddedToken(tag, normalized=False) for tag in ORDINARY])
    tokenizer.chat_template = TEMPLATES.get(template, template)
    return tokenizer


def chat_encoder(template, kind="byte-level"):
    tokenizer = chat_tokenizer(template, kind)
    return prompt_encoder(tokenizer, len(tokenizer), None)
