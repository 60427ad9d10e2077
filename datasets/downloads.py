"""Recognises what a failed download or checkout leaves in a file's place."""

import re
from pathlib import Path

CUT_OFF = "it is cut off. Download or copy it again."
_HEAD_BYTES = 2048
_MARKUP = rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?(?:<!--[^>]*>\s*)*"
_STAND_INS = {
    rb"\Z": "it is empty. Download or copy it again.",
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/": (
        "it is a Git LFS pointer, not the file itself. Run `git lfs pull`."
    ),
    rb"/annex/objects/": "it is a git-annex pointer, not the file itself. Run `git annex get`.",
    _MARKUP + rb"<(?:!doctype\s+html|html|head|body)[\s>]": (
        "it is an HTML page, such as a server's error page. Download the raw file."
    ),
    _MARKUP + rb"<Error>": "it is a server's error message. Download it again.",
}


def failed_download(path: Path) -> str | None:
    """What the file holds instead of its content, and the next step: words to follow "PATH: "."""
    if not path.is_file():  # a pipe would lose what is read here
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    matches = (words for start, words in _STAND_INS.items() if re.match(start, head, re.I))
    return next(matches, None)
