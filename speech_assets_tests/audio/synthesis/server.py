"""A speech server on loopback that answers as CosyVoice's FastAPI server and OpenAI's endpoint do.

It speaks a tone whose length gives the text's: 100 samples a character.
"""

import email.policy
import json
import struct
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

RATE = 24_000


def tone(text):
    return (8000 * np.sin(np.arange(100 * len(text)) / 9)).astype("<i2")


def streamed_wav(pcm, rate=RATE):
    """A WAV whose header was sent before its length was known."""
    unknown = b"\xff" * 4
    shape = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    return b"RIFF" + unknown + b"WAVEfmt " + shape + b"data" + unknown + pcm


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    finished: bool = True
    """False is what an exception in a StreamingResponse's generator does, after the status is sent."""
    pause_s: float = 0
    """Before each 1,001 bytes."""


@dataclass
class Request:
    path: str
    headers: dict
    fields: dict


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = Request(self.path, dict(self.headers), self.fields(body))
        self.server.requests.append(request)
        self.server.on_request(request)
        with suppress(ConnectionError):
            self.send(self.server.script.pop(0) if self.server.script else self.answer(request))

    def fields(self, body):
        if self.headers["Content-Type"] == "application/json":
            return json.loads(body)
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        fields = {}
        for part in email.message_from_bytes(head + body, policy=email.policy.HTTP).iter_parts():
            value = part.get_payload(decode=True)
            name = part.get_param("name", header="Content-Disposition")
            fields[name] = value if part.get_filename() else value.decode()
        return fields

    def answer(self, request):
        route, fields = request.path.partition("?")[0], request.fields
        if route == "/inference_zero_shot":
            if not (fields.get("tts_text") and fields.get("prompt_text") and "prompt_wav" in fields):
                return Reply(422, b'{"detail":[{"type":"missing"}]}')
            return Reply(body=tone(fields["tts_text"]).tobytes())
        if route == "/v1/audio/speech":
            if not {"model", "voice", "input"} <= fields.keys() or fields.get("response_format") != "wav":
                return Reply(400, b'{"error":{"type":"invalid_request_error"}}')
            wav = streamed_wav(tone(fields["input"]).tobytes())
            return Reply(body=wav, headers={"Content-Type": "audio/wav"})
        return Reply(404, b'{"detail":"Not Found"}')

    def send(self, reply):
        self.send_response(reply.status)
        for name, value in {"Transfer-Encoding": "chunked", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for start in range(0, len(reply.body), 1001):  # an odd size splits samples between chunks
            self.server.stopped.wait(reply.pause_s)
            chunk = reply.body[start : start + 1001]
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if reply.finished:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.close_connection = True

    def log_message(self, *args):
        pass

    def end_headers(self):
        self.send_header("Connection", "close")  # so that a stopped server is really gone
        super().end_headers()


@contextmanager
def speech_server():
    """Has `url`, the `requests` so far, an `on_request` hook, and a `script` of replies to give first."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.script, server.on_request = [], [], lambda request: None
        server.stopped = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopped.set()
            server.shutdown()
