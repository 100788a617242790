"""A loopback stand-in for Weaviate, from the client's own gRPC stubs.

It proves the wire format. Its ranking is shared words plus the dot product, not Weaviate's.
"""

import contextlib
import http.server
import json
import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import weaviate
from weaviate.proto.v1 import (
    aggregate_pb2,
    base_pb2,
    batch_delete_pb2,
    batch_pb2,
    search_get_pb2,
    weaviate_pb2_grpc,
)

DEFAULTS = {
    "invertedIndexConfig": {
        "bm25": {"b": 0.75, "k1": 1.2},
        "cleanupIntervalSeconds": 60,
        "stopwords": {"preset": "en"},
    },
    "multiTenancyConfig": {"enabled": False},
    "replicationConfig": {"factor": 1},
    "vectorConfig": {},
}


def vector_of(vectors):
    return np.frombuffer(vectors[0].vector_bytes, "<f4")


def words(text):
    return set(re.findall(r"\w+", text.lower()))


class Servicer(weaviate_pb2_grpc.WeaviateServicer):
    def __init__(self):
        self.schemas, self.objects = {}, {}

    def matching(self, request):
        def holds(where, key, stored):
            if where.operator == base_pb2.Filters.OPERATOR_AND:
                return all(holds(inner, key, stored) for inner in where.filters)
            assert where.operator == base_pb2.Filters.OPERATOR_CONTAINS_ANY
            values = [key] if where.target.property == "_id" else stored[where.target.property]
            return bool(set(values) & set(where.value_text_array.values))

        stored = self.objects[request.collection].items()
        return {
            k: v
            for k, v in stored
            if not request.HasField("filters") or holds(request.filters, k, v)
        }

    def BatchObjects(self, request, context):
        for one in request.objects:
            lists = {p.prop_name: list(p.values) for p in one.properties.text_array_properties}
            stored = {"tags": [], **one.properties.non_ref_properties, **lists}
            self.objects[one.collection][one.uuid] = {**stored, "vector": vector_of(one.vectors)}
        return batch_pb2.BatchObjectsReply()

    def Aggregate(self, request, context):
        return aggregate_pb2.AggregateReply(
            single_result={"objects_count": len(self.matching(request))}
        )

    def BatchDelete(self, request, context):
        doomed = self.matching(request)
        for key in doomed:
            del self.objects[request.collection][key]
        return batch_delete_pb2.BatchDeleteReply(matches=len(doomed), successful=len(doomed))

    def Search(self, request, context):
        text = request.hybrid_search.query or request.bm25_search.query
        vectors = request.hybrid_search.vectors or request.near_vector.vectors
        scored = []
        for key, stored in self.matching(request).items():
            if request.after and key <= request.after:
                continue
            score = len(words(text) & words(stored["indexed"]))
            if score or not request.HasField("bm25_search"):
                scored.append(
                    (score + (vector_of(vectors) @ stored["vector"] if vectors else 0), key, stored)
                )
        reply = search_get_pb2.SearchReply()
        for score, key, stored in sorted(scored, key=lambda e: (-e[0], e[1]))[: request.limit]:
            metadata = {
                "score": score,
                "score_present": True,
                "distance": 1 - score,
                "distance_present": True,
            }
            result = reply.results.add(metadata={"id_as_bytes": uuid.UUID(key).bytes, **metadata})
            if request.metadata.vector:
                result.metadata.vectors.add(
                    name="default",
                    vector_bytes=stored["vector"].tobytes(),
                    type=base_pb2.Vectors.VECTOR_TYPE_SINGLE_FP32,
                )
            for name in ("text", "metadata"):
                result.properties.non_ref_props.fields[name].text_value = stored[name]
        return reply


def rest_handler(servicer):
    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self, body):
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            name = self.path.rpartition("/")[2]
            self.answer({"version": "1.34.0"} if name == "meta" else servicer.schemas.get(name))

        def do_POST(self):
            schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            filled = [
                {"indexFilterable": True, "indexSearchable": True, **p}
                for p in schema["properties"]
            ]
            servicer.schemas[schema["class"]] = {**schema, **DEFAULTS, "properties": filled}
            servicer.objects[schema["class"]] = {}
            self.answer(schema)

        def log_message(self, *arguments):
            pass

    return Handler


@contextlib.contextmanager
def connected():
    """A real client, and a function that takes the server away."""
    servicer, rpc = Servicer(), grpc.server(ThreadPoolExecutor(2))
    weaviate_pb2_grpc.add_WeaviateServicer_to_server(servicer, rpc)
    rpc_port = rpc.add_insecure_port("127.0.0.1:0")
    rpc.start()
    rest = http.server.ThreadingHTTPServer(("127.0.0.1", 0), rest_handler(servicer))
    threading.Thread(target=rest.serve_forever, args=(0.01,), daemon=True).start()

    def stop():
        rest.shutdown()
        rest.server_close()
        rpc.stop(0)

    try:
        # Without skip_init_checks, the client would also ask PyPI for its latest version.
        with weaviate.connect_to_local(
            "127.0.0.1", rest.server_port, rpc_port, skip_init_checks=True
        ) as client:
            yield client, stop
    finally:
        stop()
