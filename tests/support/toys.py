"""Models small enough to reason about, and tokenizers of both common kinds."""

import functools
import json

import numpy as np
import tokenizers

import lmmagic
from lmmagic.constraints.vocabulary import Vocabulary
from lmmagic.models.prompting import PromptEncoder
from lmmagic.models.protocol import ModelOutput

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CORPUS = [
    "Drink: green tea or black coffee. Colour: red, blue and green.\n",
    "a cab, a bad cab; ab ba. abba! 12 120 -3.5 (yes) (no);\n\nthe cat sat on the mat.\n",
    'Good morning. {"name": "Ada", "tags": ["x", "y"]} café é\n',
]


class Toy:
    """A model whose logits are a Python function of the text so far.

    `prefer(text)` gives a logit for some pieces, with None for the end. All others get `floor`.
    """

    name = "toy"
    details = "for tests"

    def __init__(self, prefer, pieces=(), alphabet=None, floor=0.0, context_window=4096):
        singles = (
            [bytes([b]) for b in range(256)] if alphabet is None else map(str.encode, alphabet)
        )
        self.pieces = [b"<end>", *dict.fromkeys([*singles, *map(str.encode, pieces)])]
        self.ids = {piece: token for token, piece in enumerate(self.pieces) if token}
        self.prefer, self.floor, self.context_window = prefer, floor, context_window
        self.vocabulary = Vocabulary(self.pieces, (), [0], self.encode)
        self.encoder = PromptEncoder(
            self.vocabulary, lambda text: self.encode(text.encode()), (), None, 0
        )
        self.passes = []  # for each pass, the texts that it was asked about

    def encode(self, data):
        tokens = []
        while data:
            heads = (data[:n] for n in range(min(len(data), 16), 0, -1))
            piece = next((head for head in heads if head in self.ids), b"")
            tokens += [self.ids[piece]] if piece else []
            data = data[len(piece) or 1 :]
        return tokens

    def text(self, tokens):
        return self.vocabulary.spell(filter(None, tokens)).decode(errors="ignore")

    def logits(self, tokens):
        row = np.full(len(self.pieces), self.floor, np.float32)
        for piece, logit in self.prefer(self.text(tokens)).items():
            row[0 if piece is None else self.encode(piece.encode())[0]] = logit
        return row

    def predict(self, requests):
        self.passes.append([self.text(request.tokens) for request in requests])
        ends = [range(len(r.tokens) - r.rows + 1, len(r.tokens) + 1) for r in requests]
        return [
            ModelOutput([self.logits(request.tokens[:end]) for end in some], 1, 1)
            for request, some in zip(requests, ends, strict=True)
        ]

    def recall(self, request):
        return None

    def memory(self):
        return {}  # nothing is kept, since a script may change

    def close(self):
        pass

    @property
    def prompts(self):
        return [text for asked in self.passes for text in asked]


def scripted(*scripts, pieces=(), **options):
    """A model that goes on with whichever script shares the longest ending with its prompt.

    It wants to end where the script does. A script may be a function of the prompt.
    """

    def prefer(text):
        texts = [script(text) if callable(script) else script for script in scripts]
        for length in range(min(len(text), 60), -1, -1):
            for script in texts:
                found = script.find(text[len(text) - length :])
                if found >= 0:
                    return {script[found + length :][:16] or None: 10.0}
        return {}

    return Toy(prefer, pieces, **options)


def noisy(seed, **options):
    """Arbitrary but repeatable preferences."""

    def prefer(text):
        random = np.random.default_rng([seed, *text.encode()])
        keys = [None, *(piece.decode() for piece in toy.pieces[1:] if piece.isascii())]
        return dict(zip(keys, 1.5 * random.normal(size=len(keys)), strict=True))

    toy = Toy(prefer, **options)
    return toy


@functools.cache
def _trained(kind):
    special = ["<s>", "</s>", "<|start|>", "<|end|>"]
    if kind == "byte-level":
        backend = tokenizers.ByteLevelBPETokenizer()
        backend.train_from_iterator(CORPUS * 3, 330, show_progress=False, special_tokens=special)
        return backend.to_str()
    backend = tokenizers.SentencePieceBPETokenizer()
    backend.train_from_iterator(CORPUS * 3, 110, show_progress=False, special_tokens=special)
    config = json.loads(backend.to_str())
    vocab = config["model"]["vocab"]
    vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    config["model"] |= {"byte_fallback": True, "unk_token": None}
    backend = tokenizers.Tokenizer.from_str(json.dumps(config))
    decoders, normalizers = tokenizers.decoders, tokenizers.normalizers
    backend.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    backend.pre_tokenizer = None
    backend.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    return backend.to_str()


TOKENIZER_KINDS = ("byte-level", "sentencepiece")


def tiny_tokenizer(kind="byte-level", chat=False):
    """The byte-level one adds no start token. The SentencePiece one does, and has byte fallback."""
    import transformers  # here, so that a kernel that needs only a toy starts quickly

    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(_trained(kind)),
        bos_token="<s>" if kind == "sentencepiece" else None,
        eos_token="</s>",
        chat_template=CHAT_TEMPLATE if chat else None,
    )


SLIDING = {
    "sliding_window": 8,
    "head_dim": 8,
    "layer_types": ["sliding_attention", "full_attention"],
}
_MULTIPLIERS = {"embedding_multiplier": 3, "attention_multiplier": 0.1}
_MULTIPLIERS |= {"residual_multiplier": 0.3, "logits_scaling": 4}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16}
_GRANITE_4 = {"num_local_experts": 0, "shared_intermediate_size": 48} | _MAMBA | _MULTIPLIERS
_DELTA_NET = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "head_dim": 32}
_DELTA_NET |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
# For each, the family and what sets it apart from Llama.
TODAYS_FAMILIES = {
    "Granite 4": (
        "granitemoehybrid",
        _GRANITE_4 | {"layer_types": ["attention"] * 2, "position_embedding_type": "rope"},
    ),
    "Granite 4 H": ("granitemoehybrid", _GRANITE_4 | {"layer_types": ["mamba", "attention"]}),
    "SmolLM3": ("smollm3", {"no_rope_layers": [1, 0]}),
    "Gemma 3": ("gemma3_text", SLIDING),
    "Qwen3.5": (
        "qwen3_5_text",
        _DELTA_NET | {"layer_types": ["linear_attention", "full_attention"]},
    ),
    "LFM2": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
}
LONG_PROGRAMS = {
    "ten holes": "for n in range(10):\n    \"{n} {'the cat sat on the mat. ' * 3}[X]\" where len(TOKENS(X)) == 3 and X.isascii()",
    "a distribution": '"{\'a cab, a bad cab; \' * 30}[X]" distribution X in [" red", " blue", " green tea", " a cab", " café"]',
}


def tiny_network(vocab_size, family="llama", seed=0, **changes):
    import torch
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2048}
    tokens = {"vocab_size": vocab_size, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    if family in ("gpt2", "gpt_neox"):
        del sizes["num_key_value_heads"]
    config = transformers.AutoConfig.for_model(
        family, **{**sizes, **tokens, "initializer_range": 0.3, **changes}
    )
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tiny_model(kind="byte-level", chat=False, cache_mb=4, **changes):
    tokenizer = tiny_tokenizer(kind, chat)
    network = tiny_network(len(tokenizer), **changes)
    return lmmagic.model(network, tokenizer=tokenizer, cache_mb=cache_mb)


def holes(source, model, **inputs):
    return lmmagic.run(source, model=model, **inputs).variables


def replier(wishes, **options):
    """A chat model. `wishes(request)` gives its replies, in the order in which it likes them.

    A dict gives each its probability. It ends its turn where no reply goes on.
    """

    def prefer(text):
        request, _, said = text.rpartition("((assistant)):")
        replies = wishes(request)
        if not isinstance(replies, dict):
            replies = {reply: 0.01**rank for rank, reply in enumerate(replies)}
        chances = {}
        for reply, chance in replies.items():
            if reply.startswith(said):
                following = reply[len(said) :][:1] or None
                chances[following] = chances.get(following, 0) + chance
        return {piece: np.log(chance) for piece, chance in chances.items()} or {None: 0.0}

    return Toy(prefer, **{"floor": -25.0, **options})
