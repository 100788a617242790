"""Runs a notebook in the lmmagic kernel, and prints its outputs as text."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from lmmagic.cli.bundled import KERNEL
from lmmagic.cli.files import read_text
from lmmagic.errors import LMMagicError, OptionError
from lmmagic.files import replacing
from lmmagic.views.wording import VISIBLE_CONTROLS

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def run_notebook(path: Path, settings: dict[str, Any], save: bool) -> None:
    notebook = _read(path)
    execute(notebook, KERNEL, path.parent, settings, _show)
    if save:
        with replacing(path) as draft:
            nbformat.write(notebook, draft)


def execute(
    notebook: Any,
    kernel: Path,
    folder: Path,
    settings: dict[str, Any],
    on_cell: Callable[[Any], None],
) -> None:
    """`kernel` is a kernelspec's folder, and `settings` are defaults of the magics."""
    if os.path.exists(settings.get("model", "")):  # the kernel has another working folder
        settings = settings | {"model": os.path.abspath(settings["model"])}
    specs = KernelSpecManager(kernel_dirs=[str(kernel.parent)])
    manager = AsyncKernelManager(kernel_name=kernel.name, kernel_spec_manager=specs)
    client = NotebookClient(
        notebook,
        manager,
        resources={"metadata": {"path": str(folder)}},
        extra_arguments=[f"--LMMagics.{name}={value}" for name, value in settings.items()],
        store_widget_state=False,
        record_timing=False,
        on_cell_executed=lambda cell, **_: on_cell(cell),
    )
    try:
        with tempfile.TemporaryDirectory() as private:
            if os.name == "posix":  # other users of the machine could listen on a TCP port
                manager.transport, manager.ip = "ipc", os.path.join(private, "kernel")
            run_sync(_run_interruptibly)(client)
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    except CellExecutionError as error:
        reason = error.evalue.partition("\n")[0].translate(VISIBLE_CONTROLS)
        number = client.code_cells_executed
        raise LMMagicError(f"Code cell {number} failed. {error.ename}: {reason}") from None
    except DeadKernelError:
        raise LMMagicError("The kernel died, as it does when memory runs out.") from None
    except RuntimeError as error:
        raise LMMagicError(f"The kernel did not start: {error}") from None


async def _run_interruptibly(client: NotebookClient) -> None:
    """nbclient's own signal handlers shut the kernel down twice, and end in a traceback."""
    task = asyncio.current_task()
    assert task is not None

    def stop() -> None:
        client.shutdown_kernel = "immediate"
        task.cancel()

    def take_over_signals(**_: Any) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            task.get_loop().add_signal_handler(number, stop)

    if os.name == "posix":
        client.on_notebook_start = take_over_signals
    try:
        await client.async_execute(cleanup_kc=True)
    except DeadKernelError:
        if task.cancelling():
            raise asyncio.CancelledError from None
        raise


def _read(path: Path) -> Any:
    source = read_text(path)
    try:
        notebook = nbformat.reads(source, as_version=4)
        language = notebook.metadata.get("kernelspec", {}).get("language", "python")
    except (ValueError, AttributeError, TypeError, nbformat.ValidationError) as error:
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise OptionError(f"{path} is not a notebook: {reason:.200}") from None
    if language.lower() != "python":
        raise OptionError(f"{path} is written in {language!r}, and the kernel runs Python.")
    return notebook


def _drop_progress_bars(cell: Any) -> None:
    """A bar that erased itself would be kept as each of its states."""
    streams = [output for output in cell.get("outputs", []) if output.output_type == "stream"]
    if any(re.search(r"\r +(\r|\Z)", output.text) for output in streams):
        for output in streams:
            output.text = re.sub(r"\r[^\r\n]*(?=\r|\Z)", "", output.text).removeprefix("\r")
        cell.outputs = [output for output in cell.outputs if output.get("text") != ""]


def _show(cell: Any) -> None:
    _drop_progress_bars(cell)
    source = "\n".join(f"│ {line}" for line in cell.source.splitlines())
    outputs = "\n".join(_text_of(output).rstrip("\n") for output in cell.outputs)
    print(_COLOURS.sub("", f"{source}\n{outputs}\n").translate(VISIBLE_CONTROLS), flush=True)


def _text_of(output: Any) -> str:
    if output.output_type == "error":
        return "\n".join(output.traceback)
    written = output.get("text") or output.get("data", {}).get("text/plain", "")
    return re.sub(r"[^\n]*\r(?=[^\n])", "", written)  # a progress bar's earlier states
