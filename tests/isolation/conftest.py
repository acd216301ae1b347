import http.server
import tempfile
import threading
from pathlib import Path

import pytest

from support.machines import MACHINES, Machine
from tfrepro import temporary


@pytest.fixture
def top():
    """pytest's own folders have the user's name, which a bundle takes out of a script's paths."""
    folder = Path(tempfile.mkdtemp(prefix="own-")).resolve()
    yield folder
    temporary.remove(folder)


@pytest.fixture(params=MACHINES)
def any_machine(request, top):
    """As root and as an ordinary user, with user namespaces and without."""
    return Machine(top, request.param)


@pytest.fixture(params=["user", "docker"])
def machine(request, top):
    """One with overlays, and one with Landlock."""
    return Machine(top, request.param)


@pytest.fixture
def docker(top):
    return Machine(top, "docker")


@pytest.fixture
def macos(top):
    return Machine(top, "macos")


@pytest.fixture
def server():
    """A web server of the test's own, which lists the paths that it is asked for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            own.asked.append(self.path)
            self.send_response(200)
            self.send_header("Count", len(own.asked))
            self.end_headers()
            self.wfile.write(b"weights")

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.asked, own.url = [], f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, daemon=True).start()
        yield own
        own.shutdown()
