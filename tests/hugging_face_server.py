"""A loopback server with the parts of the Hugging Face API that uploads and downloads use."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_test"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_reply(self, content=b"", status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if self.server.is_interrupting else body)

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def do_PUT(self):
        self.server.objects[self.path.rpartition("/")[2]] = self.read_body()
        self.send_reply()

    def do_POST(self):
        body, server = self.read_body(), self.server
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.send_reply({"error": "Invalid token"}, 403)
        if self.path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            server.repositories.setdefault(name, {"request": request, "commits": []})
            return self.send_reply({"url": f"{server.url}/{name}"})
        if "/preupload/" in self.path:
            files = [
                {"path": x["path"], "shouldIgnore": False}
                | {"uploadMode": "lfs" if x["path"].endswith(".keras") else "regular"}
                for x in json.loads(body)["files"]
            ]
            return self.send_reply({"files": files})
        if self.path.endswith("/objects/batch"):
            objects = [
                x | {"actions": {"upload": {"href": f"{server.url}/objects/{x['oid']}"}}}
                for x in json.loads(body)["objects"]
            ]
            return self.send_reply({"transfer": "basic", "objects": objects})
        if match := re.match(r"/api/models/(.+)/commit/", self.path):
            values = [json.loads(line)["value"] for line in body.splitlines()[1:]]
            commits = server.repositories[match[1]]["commits"]
            commits.append(
                {
                    x["path"]: server.objects[x["oid"]]
                    if "oid" in x
                    else base64.b64decode(x["content"])
                    for x in values
                }
            )
            commit = f"{len(commits):040}"
            url = f"{server.url}/{match[1]}/commit/{commit}"
            return self.send_reply({"commitOid": commit, "commitUrl": url})
        return self.send_reply({})

    def do_GET(self):
        match = re.match(r"/(.+)/resolve/([^/]+)/(.+)", self.path)
        if not match or match[1] not in self.server.repositories:
            return self.send_reply(status=404, X_Error_Code="RepoNotFound")
        commits = self.server.repositories[match[1]]["commits"]
        number = len(commits) if match[2] == "main" else int(match[2].removeprefix("v"))
        if number > len(commits):
            return self.send_reply(status=404, X_Error_Code="RevisionNotFound")
        content = commits[number - 1][match[3]]
        etag = hashlib.sha256(content).hexdigest()
        return self.send_reply(content, ETag=etag, X_Repo_Commit=f"{number:040}")

    do_HEAD = do_GET


class HuggingFaceServer(ThreadingHTTPServer):
    """The revision "v1" is a repository's first commit."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.objects, self.is_interrupting = {}, {}, False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
