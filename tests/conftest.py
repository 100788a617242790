import os

import pytest

import lmmagic
from lmmagic.models import registry
from tests.support.fake_server import FakeServer
from tests.support.toys import SMALL, TOKENIZER_KINDS, tiny_model


@pytest.fixture(scope="session", params=TOKENIZER_KINDS)
def tiny(request):
    """A random Llama, once with each kind of tokenizer."""
    return tiny_model(request.param)


@pytest.fixture
def small():
    return lmmagic.model(SMALL)


@pytest.fixture(scope="session", autouse=True)
def no_hosted_api():
    """Whoever runs the tests may have keys, and no test may spend them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("OPENAI_", "LMMAGIC_API_"))]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session", autouse=True)
def small_by_default():
    """A test or a kernel that names no model would otherwise load the much larger default."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LMMAGIC_MODEL", SMALL)
        yield


@pytest.fixture(scope="session", autouse=True)
def own_ipython_folder(tmp_path_factory):
    """No kernel reads the user's settings, and two workers write no history to one database."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        yield


@pytest.fixture
def serve(monkeypatch):
    """Starts a `FakeServer`. Its model is forgotten with it, since ports are used again."""
    servers = []
    monkeypatch.setattr(registry, "_loaded", dict(registry._loaded))

    def start(*arguments, **options):
        servers.append(FakeServer(*arguments, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
