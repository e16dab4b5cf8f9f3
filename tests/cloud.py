"""Cloud Storage on loopback: the emulator, behind a proxy that can fail."""

import contextlib
import http.client
import http.server
import threading
import types

from rillet._src.files import schemes
from rillet._src.files.gcs import GcsFilesystem

LOOPBACK = "127.0.0.1"


class Relay(http.server.BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        if fault == "refuse":
            return
        if isinstance(fault, int):
            return self.answer(fault, {}, b"Not now.")
        headers = dict(self.headers)
        if fault == "short upload":
            body = body[: len(body) // 2]
            headers["Content-Length"] = str(len(body))
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.server.behind)) as connection:
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            headers, data = dict(response.getheaders()), response.read()
        if "Location" in headers:
            headers["Location"] = f"{self.server.url}/{headers['Location'].split('/', 3)[3]}"
        if fault == "garble":
            data = data[::-1]
        if fault != "lose answer":
            self.answer(response.status, headers, data, fault)

    def answer(self, status, headers, data, fault=None):
        self.send_response_only(status)
        # Without a length, the end of the connection passes for the end of the body.
        headers["Content-Length"] = None if fault == "end early" else len(data)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if fault in ("drop", "end early") else data)

    do_GET = do_POST = do_PUT = do_DELETE = relay


class Proxy(http.server.ThreadingHTTPServer):
    def __init__(self, behind):
        super().__init__((LOOPBACK, 0), Relay)
        self.behind, self.url = behind, f"http://{LOOPBACK}:{self.server_port}"
        self.fault = lambda method, path: None

    @contextlib.contextmanager
    def failing(self, fault, match="", times=10**9, after=0):
        """Applies a fault to requests whose first line holds `match`, and yields the list of those that it hit."""
        seen, hit = [], []

        def decide(method, path):
            if match in f"{method} {path}":
                seen.append(path)
                if len(seen) > after and len(hit) < times:
                    hit.append(path)
                    return fault

        previous, self.fault = self.fault, decide
        try:
            yield hit
        finally:
            self.fault = previous


@contextlib.contextmanager
def serving(patch):
    """Yields the proxy, with `gs://` pointing at it. No client can be made with other credentials or hosts."""
    from gcp_storage_emulator.server import create_server

    with contextlib.ExitStack() as stack:
        emulator = stack.enter_context(create_server(LOOPBACK, 0, in_memory=True, default_bucket="bucket"))
        proxy = stack.enter_context(Proxy(emulator._api._httpd.server_port))
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(proxy.shutdown)
        patch.setenv("STORAGE_EMULATOR_HOST", proxy.url)
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        import gcsfs.core
        import gcsfs.retry

        def local_only(real=gcsfs.core.GCSFileSystem, **arguments):
            assert (arguments["token"], arguments["endpoint_url"]) == ("anon", proxy.url)
            return real(**arguments)

        async def no_wait(seconds):
            pass

        patch.setattr(gcsfs.core, "GCSFileSystem", local_only)
        patch.setattr(gcsfs.retry, "asyncio", types.SimpleNamespace(sleep=no_wait))
        store = GcsFilesystem()
        store.set_option("token", "anon")
        store.set_option("endpoint_url", proxy.url)
        patch.setitem(schemes._registered, "gs", store)
        yield proxy
