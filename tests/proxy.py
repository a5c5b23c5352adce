"""Stands between a client and a cluster's socket, and cuts or silences the connection."""

import contextlib
import select
import socket
import socketserver
import threading
from uuid import uuid4

from psycopg.conninfo import make_conninfo

_READY = b"Z\0\0\0\5"  # the message with which the server ends each answer


class Proxy(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, cluster, url):
        folder = cluster.folder / uuid4().hex[:8]
        folder.mkdir()
        super().__init__(str(folder / cluster.socket.name), None)
        self.url = make_conninfo(url, host=str(folder))
        self._server_socket = str(cluster.socket)
        self._trigger, self.cuts, self.refuses = None, 0, False
        self._forwards = threading.Event()
        self._forwards.set()
        self.bytes_to_client = self.round_trips = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.resume()
        self.shutdown()
        self.server_close()

    def cut(self, marker, *, lose, then=lambda: None):
        """When the client next sends `marker`, lose that "request" or only its "answer"."""
        self._trigger = marker, lose, then

    def silence(self):
        """Hold back everything, in both directions, but stay connected."""
        self._forwards.clear()

    def resume(self):
        """Pass on what was held back too."""
        self._forwards.set()

    def finish_request(self, client, _):
        if self.refuses:
            return
        with socket.socket(socket.AF_UNIX) as server, contextlib.suppress(ConnectionError):
            server.connect(self._server_socket)
            while True:
                source = select.select([client, server], [], [])[0][0]
                self._forwards.wait()
                if not (data := source.recv(1 << 20)):
                    return
                if source is server:
                    self.bytes_to_client += len(data)
                    self.round_trips += data.count(_READY)
                    client.sendall(data)
                elif self._trigger and self._trigger[0] in data:
                    return self._lose(data, server)
                else:
                    server.sendall(data)

    def _lose(self, request, server):
        (_, lose, then), self._trigger = self._trigger, None
        if lose == "answer":
            server.sendall(request)
            answer = b""
            while _READY not in answer:
                answer += server.recv(1 << 20)
        self.cuts += 1
        then()
        self._forwards.wait()
