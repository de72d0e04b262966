"""A real S3 server, SeaweedFS, on loopback."""

import json
import select
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

from pyarrow import fs

from tests.support.clusters import free_port
from tests.support.commands import wait_until
from tests.support.tools import tool

BUCKET = "bench"
WRITER, READER, SECRET = "writer", "reader", "not-a-secret"
_RIGHTS = {WRITER: ["Admin"], READER: ["Read", "List"]}
_REGION = "us-east-1"


@contextmanager
def s3_server(folder):
    """Yields the variables that lead to it, as the writer."""
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET}], "actions": may}
        for name, may in _RIGHTS.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = {
        f"{service}.port{kind}": free_port()
        for service in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [
        *(tool("weed"), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"),
        *("-master.telemetry=false", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"),
        *("-master.volumeSizeLimitMB=8", "-volume.max=50", "-volume.minFreeSpace=0"),
        *(f"-{service}.localSocket={folder}/{service}.sock" for service in ("filer", "s3")),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def create_bucket():
        with suppress(OSError):
            fs.S3FileSystem(
                access_key=WRITER,
                secret_key=SECRET,
                region=_REGION,
                endpoint_override=endpoint,
                allow_bucket_creation=True,
            ).create_dir(BUCKET)
            return True

    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            wait_until(create_bucket)
            yield {
                "AWS_ENDPOINT_URL_S3": endpoint,
                "AWS_REGION": _REGION,
                "AWS_ACCESS_KEY_ID": WRITER,
                "AWS_SECRET_ACCESS_KEY": SECRET,
            }
        finally:
            server.kill()
            server.wait()


class Relay:
    """Stands between a client and the server, on loopback. While it is `down`, it hangs up."""

    def __init__(self, endpoint):
        self.down, self._port = False, int(endpoint.rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client):
        with client, socket.create_connection(("127.0.0.1", self._port)) as server:
            other = {client: server, server: client}
            with suppress(OSError):
                while (source := select.select([*other], [], [])[0][0]) and not self.down:
                    if not (chunk := source.recv(1 << 16)):
                        return
                    other[source].sendall(chunk)
