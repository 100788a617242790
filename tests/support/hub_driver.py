"""Runs a real JupyterHub on loopback. Its users are folders, and no accounts of the system."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time

from tests.support.lab_driver import Lab, chromium, own_settings

PROXY = shutil.which("configurable-http-proxy")
_CONFIG = """
import json
own = json.loads({own!r})
c.JupyterHub.bind_url = "http://127.0.0.1:{ports[0]}"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:{ports[1]}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{ports[2]}"
c.JupyterHub.authenticator_class = "dummy"
c.DummyAuthenticator.password = {password!r}
c.Authenticator.allow_all = False
c.Authenticator.allowed_users = set(own)
c.JupyterHub.spawner_class = "simple"
c.SimpleLocalProcessSpawner.home_dir_template = {homes!r}
c.Spawner.cmd = [{python!r}, "-m", "jupyterhub.singleuser"]
c.Spawner.args = ["--allow-root", "--LabApp.expose_app_in_browser=True"]
c.Spawner.args += ["--LabApp.extension_manager=readonly"]
c.Spawner.http_timeout = c.Spawner.start_timeout = 300
c.Spawner.pre_spawn_hook = lambda spawner: spawner.environment.update(own[spawner.user.name])
"""


@contextlib.contextmanager
def running_hub(folder, settings, users):
    """Gives a `Lab` for each user. `settings` goes into jupyterhub_config.py, as a teacher's would."""
    assert PROXY, "CI needs configurable-http-proxy on PATH"
    ports, password = _free_ports(3), secrets.token_hex()
    own = {name: own_settings(folder / name) | {"HF_HUB_OFFLINE": "1"} for name in users}
    config = _CONFIG.format(
        own=json.dumps(own),
        ports=ports,
        password=password,
        homes=str(folder / "{username}"),
        python=sys.executable,
    )
    (folder / "jupyterhub_config.py").write_text(config + settings)
    log = folder / "hub.log"
    with open(log, "w") as output:
        command = [sys.executable, "-m", "jupyterhub"]
        hub = subprocess.Popen(command, cwd=folder, env=os.environ, stdout=output, stderr=output)
    try:
        while "JupyterHub is now running" not in log.read_text():
            assert hub.poll() is None, log.read_text()
            time.sleep(0.2)
        with chromium() as browser:
            url = f"http://127.0.0.1:{ports[0]}/"
            yield [_User(browser, folder / name, url, password) for name in users]
    finally:
        hub.terminate()  # it stops its proxy and the users' servers
        hub.wait(120)


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


class _User(Lab):
    def __init__(self, browser, folder, hub, password):
        super().__init__(browser, folder, f"{hub}user/{folder.name}/", token="")
        self._hub, self._password = hub, password

    def _go_to(self, notebook, kernel):
        page = notebook.page
        page.goto(f"{self._hub}hub/login")
        page.locator("[name=username]").fill(self.folder.name)
        page.locator("[name=password]").fill(self._password)
        page.keyboard.press("Enter")
        page.wait_for_url(f"{self._url}lab**", wait_until="commit")
        super()._go_to(notebook, kernel)
