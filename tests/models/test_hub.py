"""Downloads, the caches and `lmmagic fetch`, against a hub on loopback."""

import io
import json
import os
import re
import shutil

import pytest
import torch
from huggingface_hub import constants, hf_hub_download

import lmmagic
from lmmagic.cli.main import main
from lmmagic.errors import ModelError
from lmmagic.models import hub, registry
from lmmagic.models.embedding import DEFAULT_EMBEDDER
from lmmagic.models.reading import DEFAULT_JUDGES
from tests.support.fake_hub import FakeHub
from tests.support.kernel_driver import Kernel
from tests.support.toys import tiny_network, tiny_tokenizer

PROGRAM = '"the cat[X]" where len(TOKENS(X)) == 3'
UNNEEDED = dict.fromkeys(
    ["README.md", "pytorch_model.bin", "onnx/model.onnx", "onnx/config.json", "train.py"], b"x"
)
NO_DECODERS = {
    "t5": b'{"model_type": "t5", "is_encoder_decoder": true}',
    "bert": b'{"model_type": "bert", "architectures": ["BertModel"]}',
    "vit": b'{"model_type": "vit"}',
}
POOLING = {"modules.json": b"[]", "1_Pooling/config.json": b"{}"}


def renamed(files):
    """The shards as `layers-N`, which only the index tells from other weights."""
    index = files["model.safetensors.index.json"].replace(b'"model-', b'"layers-')
    files = {name.replace("model-", "layers-"): content for name, content in files.items()}
    return files | {"model.safetensors.index.json": index, "model-old.safetensors": b"x"}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(**options):
        folder, tokenizer = tmp_path_factory.mktemp("model"), tiny_tokenizer()
        tokenizer.save_pretrained(folder)
        tiny_network(len(tokenizer)).save_pretrained(folder, **options)
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    return {"whole": save(), "sharded": save(max_shard_size="60KB")}


@pytest.fixture
def server(saved, tmp_path, monkeypatch):
    whole = saved["whole"]
    parts = {f"big-0000{i}-of-00002.gguf": b"part %d" % i for i in (1, 2)}
    started = FakeHub(
        {
            "toy/whole": whole | UNNEEDED,
            "toy/sharded": saved["sharded"] | {"consolidated.safetensors": b"x"},
            "toy/renamed": renamed(saved["sharded"]),
            **{f"toy/{kind}": whole | {"config.json": text} for kind, text in NO_DECODERS.items()},
            "toy/gguf": {"q4.gguf": b"four", "q8.gguf": b"eight", **parts},
            registry.DEFAULT_MODEL: whole,
            **dict.fromkeys(DEFAULT_JUDGES, whole | {"config.json": NO_DECODERS["bert"]}),
            DEFAULT_EMBEDDER: whole | UNNEEDED | POOLING,
        }
    )
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, started.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", started.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(registry, "_loaded", {})
    monkeypatch.setattr(registry, "_default", None)
    for name in ("LMMAGIC_MODEL", hub.SHARED_CACHE):
        monkeypatch.delenv(name, raising=False)
    yield started
    started.stop()


def state_of(folder):
    return {path: path.lstat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@pytest.mark.parametrize("kind", ["whole", "sharded"])
def test_only_what_loading_needs_is_downloaded_and_only_once(server, saved, kind, capsys):
    first = lmmagic.run(PROGRAM, model=f"toy/{kind}")
    assert sorted(server.downloads) == sorted(saved[kind])
    size = hub.size_text(sum(map(len, saved[kind].values())))
    assert f"Downloading toy/{kind} ({size})" in capsys.readouterr().err
    registry.unload()
    server.requests.clear()
    assert lmmagic.run(PROGRAM, model=f"toy/{kind}").prompt == first.prompt
    assert server.requests == [] and "Downloading" not in capsys.readouterr().err


def test_shards_are_those_that_the_index_names(server):
    found, expected = (lmmagic.run(PROGRAM, model=f"toy/{kind}") for kind in ("renamed", "whole"))
    assert found.prompt == expected.prompt and "model-old.safetensors" not in server.downloads


@pytest.mark.parametrize("kind", NO_DECODERS)
def test_a_model_that_fills_no_holes_is_refused_before_its_weights_are_fetched(server, kind):
    with pytest.raises(ModelError, match=f"toy/{kind}.*need a decoder-only"):
        lmmagic.model(f"toy/{kind}")
    assert server.downloads == ["config.json"]


@pytest.mark.parametrize("kind", ["bert", "t5"])
def test_a_judge_may_be_an_encoder(server, kind):
    assert "model.safetensors" in os.listdir(hub.judge_folder(f"toy/{kind}"))
    assert main(["fetch", "--judge", "toy/vit"]) == 0 and hub.judge_files("toy/vit").cached()


def test_a_download_that_was_cut_short_is_finished(server, saved):
    last = max(name for name in saved["sharded"] if name.endswith(".safetensors"))
    server.refused = {last}
    with pytest.raises(ModelError, match="download failed"):
        hub.folder("toy/sharded")
    server.refused, server.downloads = set(), []
    assert last in os.listdir(hub.folder("toy/sharded"))
    assert server.downloads == [last]


def test_an_encoder_that_transformers_cached_gets_its_pooling(server):
    hub.folder(DEFAULT_EMBEDDER)
    server.downloads.clear()
    hub.embedder_folder(DEFAULT_EMBEDDER.removeprefix("sentence-transformers/"))
    assert sorted(server.downloads) == sorted(POOLING)


def test_an_embedder_with_no_modules_is_asked_for_once(server):
    folder = hub.embedder_folder("toy/whole")
    server.requests.clear()
    assert hub.embedder_folder("toy/whole") == folder and server.requests == []


def test_one_file_is_taken_with_its_other_parts(server, tmp_path):
    path = hub.file("toy/gguf", "big-00001-of-00002.gguf", cache_dir=tmp_path / "own")
    assert path.startswith(str(tmp_path / "own")) and not (tmp_path / "cache").exists()
    assert server.downloads == ["big-00001-of-00002.gguf", "big-00002-of-00002.gguf"]
    theirs = hf_hub_download("toy/gguf", "q4.gguf", revision="v1")
    server.requests.clear()
    assert hub.file("toy/gguf", "q4.gguf", revision="v1") == theirs and server.requests == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("toy/absent", "no such public model"),
        ("./no/such/folder", "no such folder"),
        ("toy/gguf", "GGUF files.*q4.gguf, q8.gguf"),
        ("toy/gguf/q5.gguf", "no file q5.gguf. Did you mean q"),
        ("./absent.gguf", "no file ./absent.gguf"),
    ],
)
def test_a_wrong_name_is_explained(server, name, words, capsys):
    assert main(["fetch", name]) == 3
    assert re.search(words, capsys.readouterr().err) and server.downloads == []


def test_no_network_and_no_room_are_explained(server, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ModelError, match="cannot be saved.*HF_HUB_CACHE"):
        hub.folder("toy/whole", cache_dir=tmp_path / "file" / "cache")
    server.stop()
    with pytest.raises(ModelError, match="not on this computer.*fetch --from"):
        hub.folder("toy/whole")


def test_fetch_shows_the_sizes_first_and_then_needs_no_network(server, capsys):
    assert main(["fetch", "--dry-run"]) == 0 and set(server.downloads) == {"config.json"}
    listed = capsys.readouterr().out
    assert f"kB  {registry.DEFAULT_MODEL}" in listed and f"kB  {DEFAULT_EMBEDDER}" in listed
    assert main(["fetch"]) == 0 and main(["fetch", "toy/gguf/q8.gguf"]) == 0
    assert capsys.readouterr().out.startswith(listed)
    assert not set(server.downloads) & {*UNNEEDED, "q4.gguf"}
    server.requests.clear()
    assert main(["fetch"]) == 0 and lmmagic.run(PROGRAM).model == registry.DEFAULT_MODEL
    assert all(map(hub.judge_folder, DEFAULT_JUDGES))
    assert hub.embedder_folder(DEFAULT_EMBEDDER) and hub.file("toy/gguf", "q8.gguf")
    assert server.requests == []


def test_fetch_takes_an_adapters_base_model_too(server):
    settings = json.dumps({"base_model_name_or_path": "toy/whole"}).encode()
    adapter = {"adapter_config.json": settings, "adapter_model.safetensors": b"x"}
    server.repositories["toy/adapter"] = adapter | {"optimizer.pt": b"x"}
    assert main(["fetch", "toy/adapter"]) == 0
    server.requests.clear()
    assert sorted(os.listdir(hub.folder("toy/adapter"))) == sorted(adapter)
    assert hub.folder("toy/whole") and server.requests == []


def test_a_server_has_nothing_to_fetch(server, capsys):
    assert main(["fetch", server.url, "random"]) == 0
    assert capsys.readouterr().out.count("nothing to fetch") == 2 and server.requests == []


def test_a_stick_carries_models_to_a_computer_with_no_network(server, tmp_path):
    stick = tmp_path / "my stick"
    hub.file("toy/gguf", "q4.gguf")
    wanted = ["toy/sharded", "toy/gguf/q8.gguf", "--embedder", "toy/whole"]
    assert main(["fetch", *wanted, "--to", str(stick)]) == 0
    assert not any(path.is_symlink() or path.name == "q4.gguf" for path in stick.rglob("*"))
    (stick / "models--toy--gguf" / "refs" / "._main").write_bytes(b"\0\5\xff")  # from macOS
    shutil.rmtree(tmp_path / "cache")
    server.requests.clear()
    assert main(["fetch", "--from", str(stick)]) == 0
    shutil.rmtree(stick)
    assert lmmagic.run(PROGRAM, model="toy/sharded").variables["X"]
    assert hub.file("toy/gguf", "q8.gguf") and hub.embedder_folder("toy/whole")
    assert server.requests == []
    assert main(["fetch", "--from", str(stick)]) == 3


def test_a_kernel_reads_a_shared_cache_without_a_request_or_a_write(server, tmp_path):
    shared, own = tmp_path / "shared", tmp_path / "own"
    assert main(["fetch", "toy/whole", "--to", str(shared)]) == 0
    for path in state_of(shared):
        path.chmod(0o555)
    before = state_of(shared)  # root could write in spite of the modes
    large = {"tokenizer.model": bytes(11_000_000)}
    server.repositories["toy/sharded"] |= large
    places = {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(own), hub.SHARED_CACHE: str(shared)}
    kernel = Kernel(env=os.environ | places | {"HF_HUB_OFFLINE": "0"})
    try:
        server.requests.clear()
        cached = kernel.run(f"%%lmql --model toy/whole\n{PROGRAM}")
        assert (cached.error, cached.printed, server.requests) == ("", "", [])
        assert not own.exists()
        # Another model goes to the user's own cache, with its size first and a bar of plain text.
        fresh = kernel.run(f"%%lmql --model toy/sharded --view html\n{PROGRAM}")
    finally:
        kernel.close()
    assert not fresh.error and "comm_open" not in fresh.kinds
    assert fresh.printed.index("Downloading toy/sharded (11.") < fresh.printed.index("100%|")
    assert state_of(shared) == before and own.exists()


def test_a_models_own_code_runs_only_if_asked(server, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.syspath_prepend(tmp_path / "code")
    mark = tmp_path / "ran"
    code = f"""
import pathlib
from transformers import LlamaConfig, LlamaForCausalLM
pathlib.Path({str(mark)!r}).touch()
class OwnConfig(LlamaConfig):
    model_type = "own"
class Own(LlamaForCausalLM):
    config_class = OwnConfig
"""
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.Own"}
    config = json.loads(saved["whole"]["config.json"]) | {"model_type": "own", "auto_map": classes}
    files = {"config.json": json.dumps(config).encode(), "own.py": code.encode()}
    server.repositories["toy/own"] = saved["whole"] | files
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    with pytest.raises(ModelError, match="code of its own.*trust_remote_code=True"):
        lmmagic.model("toy/own")
    assert "own.py" not in server.downloads
    folder = hub.folder("toy/own", trust_remote_code=True)
    for name in ("toy/own", folder):
        with pytest.raises(ModelError, match="code of its own"):
            lmmagic.model(name)
    assert not mark.exists()
    assert lmmagic.run(PROGRAM, model=lmmagic.model("toy/own", trust_remote_code=True))
    assert mark.exists()


def test_pickled_weights_load_as_data_and_never_run(server, saved, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    weights = tiny_network(len(tiny_tokenizer())).state_dict()
    rest = {name: data for name, data in saved["whole"].items() if name != "model.safetensors"}
    for name, content in {"plain": weights, "armed": weights | {"extra": Payload()}}.items():
        torch.save(content, pickled := io.BytesIO())
        server.repositories[f"toy/{name}"] = rest | {"pytorch_model.bin": pickled.getvalue()}
    plain, whole = (lmmagic.model(f"toy/{name}", dtype="float32") for name in ("plain", "whole"))
    assert lmmagic.run(PROGRAM, model=plain).prompt == lmmagic.run(PROGRAM, model=whole).prompt
    with pytest.raises(ModelError, match="would run code"):
        lmmagic.model("toy/armed")
    assert not (tmp_path / "ran").exists()
