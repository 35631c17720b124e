"""Serves reports on loopback, since a browser follows no link from the Dagster UI to a file.

A report is written when it is first asked for, so publishing spends no time on it.
"""

import functools
import html
import re
import shutil
import subprocess
import sys
import threading
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from speech_assets.errors import EXPLAINED, explain
from speech_assets.lineage.ledger import Ledger, open_ledger
from speech_assets.project import Project

PORTS = range(20_000, 30_000)
"""Below those that the system hands out."""
ADDRESS = re.compile(r"/(\w+)/(\w+)/(?:clips/([0-9]{1,15}))?")


def port_of(project: Project) -> int:
    """The same at every start, because Dagster keeps the link, and another for each project."""
    return project.settings.report_port or PORTS[zlib.crc32(bytes(project.folder)) % len(PORTS)]


def report_url(project: Project, dataset: str, release: str) -> str:
    return f"http://127.0.0.1:{port_of(project)}/{dataset}/{release}/"


def report_path(project: Project, ledger: Ledger) -> Path:
    return project.reports(ledger.store.name) / f"{ledger.release}.html"


class ReportServer(ThreadingHTTPServer):
    def __init__(self, folder: Path, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.folder = folder
        self._writer = ThreadPoolExecutor(1)
        self._writing: dict[Path, Future[subprocess.CompletedProcess[str]]] = {}
        self._lock = threading.Lock()

    def write(self, ledger: Ledger, page: Path) -> str | None:
        """Sees that a page is being written, and gives the complaint if that has failed."""
        arguments = ["report", ledger.store.name, "--release", ledger.release, "--no-open"]
        command = [sys.executable, "-m", "speech_assets", "-C", str(self.folder), *arguments]
        with self._lock:  # in a process of its own, which takes the codec's memory with it
            if page not in self._writing:
                self._writing[page] = self._writer.submit(
                    subprocess.run, command, capture_output=True, text=True, check=False
                )
            if not self._writing[page].done():
                return None
            ended = self._writing.pop(page).result()
        return (ended.stderr.strip().rpartition("\n")[2] or "It was killed.") if ended.returncode else None


@functools.cache
def start(folder: Path, port: int) -> ReportServer:
    """Serves for as long as this process lives. Raises OSError if the port is taken."""
    server = ReportServer(folder, port)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


class _Handler(BaseHTTPRequestHandler):
    server: ReportServer

    def do_GET(self) -> None:
        # Another site could point its own name at 127.0.0.1, and read a corpus's words.
        if self.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
            return self._say(HTTPStatus.FORBIDDEN, "Reports are served to this machine only.")
        if not (address := ADDRESS.fullmatch(urlsplit(self.path).path)):
            return self._say(HTTPStatus.NOT_FOUND, "A report is at /DATASET/latest/ or /DATASET/RELEASE/.")
        name, release, position = address.groups()
        try:
            project = Project(self.server.folder)
            with open_ledger(project.store(name), release) as ledger:
                if ledger.release != release:  # a page asks for its own release's clips
                    return self._send(HTTPStatus.FOUND, b"", Location=f"/{name}/{ledger.release}/")
                return self._clip(project, ledger, int(position)) if position else self._page(project, ledger)
        except ConnectionError:
            return None
        except EXPLAINED as error:
            return self._say(HTTPStatus.NOT_FOUND, explain(error))

    def _page(self, project: Project, ledger: Ledger) -> None:
        page = report_path(project, ledger)
        if page.exists() and page.stat().st_mtime >= _changed_at(ledger):
            with page.open("rb") as file:
                self._send(HTTPStatus.OK, b"")
                shutil.copyfileobj(file, self.wfile)
        elif complaint := self.server.write(ledger, page):
            self._say(HTTPStatus.INTERNAL_SERVER_ERROR, f"The report could not be written. {complaint}")
        else:
            waiting = f"Writing the report of {ledger.store.name}. It appears once its clips are decoded."
            self._say(HTTPStatus.ACCEPTED, waiting, Refresh="2")

    def _clip(self, project: Project, ledger: Ledger, position: int) -> None:
        from speech_assets.audio.write import to_wav
        from speech_assets.report.listening import waveform
        from speech_assets.stages.clips import speech_cache
        from speech_assets.stages.dataset import Dataset

        if audio := waveform(ledger, speech_cache(Dataset(project, ledger.store.name)), position)[1]:
            content = to_wav(audio)
            self._send(
                HTTPStatus.OK, content, **{"Content-Type": "audio/wav", "Content-Length": str(len(content))}
            )
        else:
            self._say(HTTPStatus.NOT_FOUND, "The audio is gone, or has changed since the build.")

    def _say(self, status: HTTPStatus, sentence: str, **headers: str) -> None:
        style = "font: 16px system-ui; margin: 20vh auto; max-width: 40em; color: #4b5563"
        page = f'<!doctype html><title>speech-assets</title><p style="{style}">{html.escape(sentence)}'
        self._send(status, page.encode(), **headers)

    def _send(self, status: HTTPStatus, content: bytes, **headers: str) -> None:
        self.send_response(status)
        usual = {
            "Content-Type": "text/html; charset=utf-8",
            "Cache-Control": "no-store",
            "Cross-Origin-Resource-Policy": "same-origin",
        }
        for header, value in (usual | headers).items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged: the terminal is Dagster's."""


def _changed_at(ledger: Ledger) -> float:
    """A build that gives the same release from another corpus replaces its ledger, by a link."""
    status = ledger.path.stat()
    return max(status.st_mtime, getattr(status, "st_ctime", 0))
