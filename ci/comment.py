"""Create or update a single pull-request comment that contains summary.md."""

import json
import os
from itertools import count
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

PAGE_SIZE = 100
# Posted so that an earlier "Ship" comment is replaced.
NO_DECISION_SUMMARY = "## personagate: no decision\n\nThe run stopped early. See the job's log for the cause.\n"


def call_issues_api(method: str, path: str, body: dict[str, str] | None = None) -> Any:
    """Send a request to `path` under the repository's issues endpoint and return the JSON response."""
    url = f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/issues/{path}"
    headers = {
        "Authorization": f"Bearer {os.environ['TOKEN']}",
        "Accept": "application/vnd.github+json",
        "Content-Type": "application/json",
    }
    data = json.dumps(body).encode() if body else None
    with urlopen(Request(url, data, headers, method=method), timeout=30) as response:
        return json.load(response)


def find_comment_id(pull_request: str, marker: str) -> int | None:
    """Return the ID of the bot's comment that starts with `marker`, or None."""
    # Anyone can post the marker, and other workflows post as the same bot, so both must match.
    for page in count(1):
        comments = call_issues_api("GET", f"{pull_request}/comments?per_page={PAGE_SIZE}&page={page}")
        for comment in comments:
            author = (comment["user"] or {}).get("login")
            if author == "github-actions[bot]" and comment["body"].startswith(marker):
                return int(comment["id"])
        if len(comments) < PAGE_SIZE:
            break
    return None


def main() -> None:
    """Post the comment. A failed request is a warning, not a job failure."""
    pull_request, marker = os.environ["PULL_REQUEST"], f"<!-- personagate: {os.environ['NAME']} -->"
    summary_path = Path(os.environ["PERSONAGATE_OUT"], "summary.md")
    summary = summary_path.read_text("utf-8") if summary_path.is_file() else NO_DECISION_SUMMARY
    link = f"\n[Download the report]({url})\n" if (url := os.environ["REPORT_URL"]) else ""
    body = {"body": f"{marker}\n{summary}{link}"}
    try:
        if comment_id := find_comment_id(pull_request, marker):
            call_issues_api("PATCH", f"comments/{comment_id}", body)
        else:
            call_issues_api("POST", f"{pull_request}/comments", body)
    except OSError as error:
        # Forks and Dependabot get a read-only token. The decision does not depend on the comment.
        print(f"::warning::No comment was posted ({error}). It needs pull-requests: write.")


if __name__ == "__main__":
    main()
