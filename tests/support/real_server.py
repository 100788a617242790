"""Starts llama.cpp's llama-server, or Ollama, on loopback."""

import contextlib
import http.client
import os
import shutil
import socket
import subprocess
import time

import psutil
import pytest

_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def require(program):
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"{program} is not on PATH")


def llama_server(gguf, *arguments):
    """Gives its URL and its process."""
    require("llama-server")
    port = _free_port()
    command = ["llama-server", "--model", gguf, "--host", "127.0.0.1", "--port", str(port)]
    return _running([*command, *arguments], port, "/health")


@contextlib.contextmanager
def ollama(gguf, home, context):
    """Serves the file as the model "tiny", and gives its URL."""
    require("ollama")
    port = _free_port()
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_NO_CLOUD": "1"}
    environment |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_CONTEXT_LENGTH": str(context)}
    template = "{{ range .Messages }}{{ .Role }}: {{ .Content }}\n{{ end }}assistant:"
    recipe = home / "Modelfile"
    recipe.write_text(f'FROM {gguf}\nTEMPLATE """{template}"""\nPARAMETER num_thread 1\n')
    with _running(["ollama", "serve"], port, "/", environment) as (url, _):
        create = ["ollama", "create", "tiny", "--file", recipe]
        subprocess.run(create, env=environment, check=True, **_QUIET)
        yield url


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def _running(command, port, health, environment=None):
    with subprocess.Popen(command, env=environment, **_QUIET) as process:
        try:
            deadline = time.monotonic() + 120
            while not _is_ready(port, health):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start: {process.args}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}", process
        finally:
            if process.poll() is None:
                for runner in psutil.Process(process.pid).children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        runner.kill()
            process.kill()


def _is_ready(port, health):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    with contextlib.suppress(OSError), contextlib.closing(connection):
        connection.request("GET", health)
        return connection.getresponse().status == 200
    return False
