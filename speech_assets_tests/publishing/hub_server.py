"""As much of the Hub's HTTP API as a push uses, for one dataset repository. Shards go through Git LFS."""

import base64
import hashlib
import json
import re
import threading

import yaml
from flask import Flask, Response, abort, request
from werkzeug.serving import make_server

TOKEN = "hf_dummy_token"
SIGNATURE = "dummy-signature"
REPOSITORY = "owner/speech"
API = f"/api/datasets/{REPOSITORY}"
PAGE = 3


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def is_large(path):
    return path.endswith((".parquet", ".tar"))


def refuse(status, message):
    abort(Response(json.dumps({"error": message}), status, content_type="application/json"))


class Hub:
    def __init__(self):
        self.private = None
        """None until the repository is made."""
        self.commits, self.head, self.tags, self.objects = {}, None, {}, {}
        self.uploads = []
        self.before = lambda endpoint: None
        """Called ahead of every request."""
        app = Flask(__name__)
        app.before_request(self._admit)
        for method, rule, view in (
            ("POST", "/api/repos/create", self._create),
            ("POST", "/api/validate-yaml", self._validate),
            ("GET", API, self._info),
            ("GET", f"{API}/tree/<revision>", self._tree),
            ("POST", f"{API}/preupload/main", self._preupload),
            ("POST", f"{API}/commit/main", self._commit),
            ("POST", f"{API}/tag/<revision>", self._tag),
            ("POST", f"/datasets/{REPOSITORY}.git/info/lfs/objects/batch", self._batch),
            ("PUT", "/storage/<oid>", self._upload),
            ("GET", f"/datasets/{REPOSITORY}/resolve/<revision>/<path:path>", self._resolve),
        ):
            app.add_url_rule(rule, view.__name__.lstrip("_"), view, methods=[method])
        self.server = make_server("127.0.0.1", 0, app, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def files(self):
        return self.commits[self.head]

    def make(self, private=True, files=None):
        self.private = private
        self.commit({".gitattributes": b"*.parquet filter=lfs\n", **(files or {})})

    def commit(self, files):
        self.head = blob_id(str(len(self.commits)).encode())
        self.commits[self.head] = files

    def _admit(self):
        if request.endpoint != "upload" and request.headers.get("Authorization") != f"Bearer {TOKEN}":
            refuse(401, "Invalid credentials in Authorization header")
        self.before(request.endpoint)

    def _create(self):
        assert request.json["type"] == "dataset"
        answer = {"url": f"{self.url}/datasets/{REPOSITORY}"}
        if self.private is not None:
            return {"error": "You already created this dataset repo", **answer}, 409
        self.make(request.json.get("visibility") == "private" or request.json.get("private") is True)
        return answer

    def _validate(self):
        matter = yaml.safe_load(request.json["content"].split("---\n")[1])
        names = [matter["license"]] if isinstance(matter["license"], str) else matter["license"]
        if not all(re.fullmatch(r"[a-z0-9.+-]+", name) for name in names):
            return {"errors": [{"message": '"license" must be one of'}]}, 400
        return {}

    def _info(self):
        return {"id": REPOSITORY, "sha": self.head, "private": self.private}

    def _tree(self, revision):
        entries = [{"type": "directory", "path": "data", "oid": "0" * 40}]
        for path, content in sorted(self.commits[revision].items()):
            entries.append({"type": "file", "path": path, "size": len(content), "oid": blob_id(content)})
            if is_large(path):
                entries[-1]["lfs"] = {"oid": sha256(content), "size": len(content), "pointerSize": 130}
        end = request.args.get("cursor", 0, int) + PAGE
        more = {"Link": f'<{request.base_url}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        return entries[end - PAGE : end], more

    def _preupload(self):
        ignored = self.files.get(".gitignore", b"").decode().split()
        paths = [file["path"] for file in request.json["files"]]
        return {
            "files": [
                {"path": p, "uploadMode": "lfs" if is_large(p) else "regular", "shouldIgnore": p in ignored}
                for p in paths
            ]
        }

    def _batch(self):
        objects = request.json["objects"]
        for wanted in objects:
            if wanted["oid"] not in self.objects:
                href = f"{self.url}/storage/{wanted['oid']}?X-Amz-Signature={SIGNATURE}"
                wanted["actions"] = {"upload": {"href": href}}
        return {"transfer": "basic", "objects": objects}

    def _upload(self, oid):
        assert sha256(request.get_data()) == oid
        self.objects[oid] = request.get_data()
        self.uploads.append(oid)
        return ""

    def _commit(self):
        header, *lines = map(json.loads, request.get_data().splitlines())
        if header["value"].get("parentCommit", self.head) != self.head:
            refuse(412, "A commit has happened since. Please refresh and try again.")
        files = dict(self.files)
        for line in lines:
            kind, value = line["key"], line["value"]
            if kind == "deletedFile":
                del files[value["path"]]
            elif kind == "lfsFile":
                files[value["path"]] = self.objects[value["oid"]]
            else:
                files[value["path"]] = base64.b64decode(value["content"])
        self.commit(files)
        return {"commitUrl": f"{self.url}/datasets/{REPOSITORY}/commit/{self.head}", "commitOid": self.head}

    def _tag(self, revision):
        if request.json["tag"] in self.tags:
            refuse(409, "Tag reference exists already")
        self.tags[request.json["tag"]] = revision
        return {}

    def _resolve(self, revision, path):
        content = self.commits[revision][path]
        return content, {"X-Repo-Commit": revision, "ETag": f'"{blob_id(content)}"'}
