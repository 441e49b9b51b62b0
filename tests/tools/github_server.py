"""A stand-in for the parts of GitHub's API that `ralph loop --pr` reaches through the real `gh`.

Usage: github_server.py SOCKET STATE

It serves plain HTTP on a Unix socket, which `gh` uses when `http_unix_socket` is set. STATE is a JSON file
that it reads and rewrites for each request, so that a test can play the people on the pull request.
Every list comes in pages of two.
"""

import json
import re
import socketserver
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

Json = dict[str, Any]

PAGE = 2
REPOSITORY = "/repos/owner/project"
ADDRESS = "https://github.com/owner/project/pull/4"


def graphql(state: Json, query: str, variables: Json) -> Json:
    if "projectCards" in query:
        return {"errors": [{"message": "Projects (classic) is being deprecated in favor of the new Projects"}]}
    if "createPullRequest" in query:
        state["pull"] = variables["input"]
        return {"data": {"createPullRequest": {"pullRequest": {"id": "PR_4", "url": ADDRESS}}}}
    if "reviewThreads" in query:
        return {"data": {"repository": {"pullRequest": {"reviewThreads": threads(state, variables)}}}}
    if "pullRequests" in query:
        nodes = [{"number": 4, "url": ADDRESS, "isCrossRepository": False}] if "pull" in state else []
        pulls = {"totalCount": len(nodes), "nodes": nodes, "pageInfo": {"hasNextPage": False}}
        return {"data": {"repository": {"pullRequests": pulls}}}
    repository = {
        "id": "R_1",
        "name": "project",
        "owner": {"login": "owner"},
        "viewerPermission": "WRITE",
        "defaultBranchRef": {"name": "main"},
    }
    return {"data": {"repo_000" if "repo_000" in query else "repository": repository}}


def threads(state: Json, variables: Json) -> Json:
    firsts = [comment for comment in state["review_comments"] if "in_reply_to_id" not in comment]
    start = int(variables.get("endCursor") or 0)
    nodes = [
        {"isResolved": first["id"] in state["resolved"], "comments": {"nodes": [{"fullDatabaseId": str(first["id"])}]}}
        for first in firsts[start : start + PAGE]
    ]
    return {"nodes": nodes, "pageInfo": {"hasNextPage": start + PAGE < len(firsts), "endCursor": str(start + PAGE)}}


def posted(state: Json, body: Json) -> Json:
    number = 9000 + len(state["comments"]) + len(state["review_comments"])
    return {"id": number, "body": body["body"], "user": {"login": "github-actions[bot]"}}


class Handler(BaseHTTPRequestHandler):
    def serve(self) -> None:
        file = Path(sys.argv[2])
        state = json.loads(file.read_text())
        length = int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(length)) if length else self.read_chunks()
        self.next_page = ""
        answer = self.route(state, body)
        file.write_text(json.dumps(state))
        content = answer if isinstance(answer, str) else json.dumps({"message": "Not Found"} if answer is None else answer)
        self.send_response(404 if answer is None else 200)
        self.send_header("Content-Type", "text/plain" if isinstance(answer, str) else "application/json; charset=utf-8")
        self.send_header("Content-Length", str(len(content.encode())))
        if self.next_page:
            self.send_header("Link", f'<https://api.github.com{self.next_page}>; rel="next"')
        self.end_headers()
        self.wfile.write(content.encode())

    do_GET = do_POST = do_PATCH = serve

    def read_chunks(self) -> Any:
        content = b""
        while self.headers.get("Transfer-Encoding") == "chunked" and (size := int(self.rfile.readline(), 16)):
            content += self.rfile.read(size + 2)[:-2]
        return json.loads(content or "{}")

    def page_of(self, items: list[Json]) -> list[Json]:
        address = urlsplit(self.path)
        page = int(parse_qs(address.query).get("page", ["1"])[0])
        if page * PAGE < len(items):
            self.next_page = f"{address.path}?page={page + 1}"
        return items[(page - 1) * PAGE : page * PAGE]

    def route(self, state: Json, body: Json) -> Json | list[Json] | str | None:
        request = f"{self.command} {urlsplit(self.path).path.removeprefix(REPOSITORY)}"
        if request == "POST /graphql":
            return graphql(state, body["query"], body.get("variables") or {})
        if request == "PATCH /pulls/4":
            state["pull"].update(body)
            return {"number": 4}
        if request == "GET /issues/4/comments":
            return self.page_of(state["comments"])
        if request == "GET /pulls/4/comments":
            return self.page_of(state["review_comments"])
        if request == "POST /issues/4/comments":
            state["comments"].append(posted(state, body))
            return {}
        if found := re.fullmatch(r"POST /pulls/4/comments/(\d+)/replies", request):
            first = next(comment for comment in state["review_comments"] if comment["id"] == int(found[1]))
            state["review_comments"].append(first | posted(state, body) | {"in_reply_to_id": first["id"]})
            return {}
        if found := re.fullmatch(r"GET /collaborators/(.+)/permission", request):
            return {"permission": "write" if found[1] in state["writers"] else "read"}
        if found := re.fullmatch(r"GET /commits/(\w+)/check-runs", request):
            runs = state["check_runs"].get(found[1], [])
            return {"total_count": len(runs), "check_runs": self.page_of(runs)}
        if found := re.fullmatch(r"GET /actions/jobs/(\d+)/logs", request):
            log: str | None = state["logs"].get(found[1])
            return log
        return None

    def log_message(self, format: str, *args: Any) -> None:
        """A Unix socket has no address to log."""


if __name__ == "__main__":
    socketserver.UnixStreamServer(sys.argv[1], Handler).serve_forever()
