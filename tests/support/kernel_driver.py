"""Drives a real kernel, started from the installed kernelspec."""

import re
from dataclasses import dataclass, field

from jupyter_client.manager import start_new_kernel


@dataclass
class Output:
    printed: str = ""
    displays: dict = field(default_factory=dict)  # the latest bundle of each display
    updates: int = 0
    error: str = ""
    value: str = ""
    status: str = ""
    kinds: set = field(default_factory=set)

    def shown(self, mime="text/html"):
        return "".join(bundle.get(mime, "") for bundle in self.displays.values())


class Kernel:
    def __init__(self, name="lmmagic", **options):
        self.manager, self.client = start_new_kernel(kernel_name=name, **options)

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def run(self, code, interrupt_after_updates=None, answers=(), headless=False, timeout=300):
        output, answers = Output(), list(answers)

        def receive(message):
            kind, content = message["msg_type"], message["content"]
            output.kinds.add(kind)
            if kind == "stream":
                output.printed += content["text"]
            elif kind in ("display_data", "update_display_data"):
                key = content["transient"].get("display_id", len(output.displays))
                output.displays[key] = content["data"]
                output.updates += 1
                if output.updates == interrupt_after_updates:
                    self.manager.interrupt_kernel()
            elif kind == "execute_result":
                output.value = content["data"]["text/plain"]
            elif kind == "error":
                output.error = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(content["traceback"]))

        reply = self.client.execute_interactive(
            code,
            output_hook=receive,
            stdin_hook=lambda request: self.client.input(answers.pop(0)),
            allow_stdin=not headless,
            stop_on_error=False,
            timeout=timeout,
        )
        output.status = reply["content"]["status"]
        return output

    def value(self, expression):
        output = self.run(expression)
        assert not output.error, output.error
        return output.value
