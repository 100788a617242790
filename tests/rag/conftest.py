import os
import uuid
from functools import partial

import pytest

from lmmagic import rag

REAL = os.environ.get("LMMAGIC_TEST_WEAVIATE")


@pytest.fixture(params=["lance", "loopback weaviate", *["real weaviate"] * bool(REAL)])
def opener(request, tmp_path):
    """LMMAGIC_TEST_WEAVIATE=host:port:grpc_port adds a real server."""
    if request.param == "lance":
        yield partial(rag.Store, tmp_path / "store")
    elif request.param == "loopback weaviate":
        from tests.support import fake_weaviate

        with fake_weaviate.connected() as (client, _):
            yield partial(rag.WeaviateStore, client, "Passages")
    else:
        import weaviate

        (host, *ports), name = REAL.split(":"), f"Test{uuid.uuid4().hex}"
        with weaviate.connect_to_local(host, *map(int, ports), skip_init_checks=True) as client:
            yield partial(rag.WeaviateStore, client, name)
            client.collections.delete(name)


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save
