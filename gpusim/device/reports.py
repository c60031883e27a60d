"""What `gpulab run` tells the user: each finding, once."""

import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..findings import Finding, wrapped

VERSION = 1
MOST_PRINTED = 50


def too_long(seconds: float, where: str) -> str:
    return (
        f"gpulab stopped the program after {seconds:g} seconds. {where} If it is only slow, allow more with --timeout."
    )


def to_stderr(text: str) -> None:
    print(wrapped(text), file=sys.stderr, flush=True)


class Reports:
    def __init__(self, show: Callable[[str], object] = to_stderr, allowed: frozenset[str] = frozenset()) -> None:
        self.findings: list[Finding] = []
        self.allowed = allowed  # the kinds of finding that the user has asked not to hear of
        self.before_a_fault: Callable[[], None] = lambda: None  # a front end reports its likely causes here
        self.keep: Callable[[Finding], None] = self.findings.append
        self.show, self._seen = show, set[object]()

    def add(self, finding: Finding) -> None:
        key = finding.kind, finding.file, finding.line or finding.message
        if finding.kind not in self.allowed and self._is_new(key):
            if finding.is_fault:
                self.before_a_fault()
            self.keep(finding := replace(finding, file=_short(finding.file)))
            if len(self.findings) <= MOST_PRINTED:
                self.show(in_words(finding))
            else:
                self.say(f"Only the first {MOST_PRINTED} findings are shown. --json FILE saves them all.")

    def say(self, text: str) -> None:
        if self._is_new(text):
            self.show(f"gpulab: {text}")

    def forget(self) -> None:
        """So that a cell that is run again gets its findings again."""
        self._seen.clear()
        self.findings.clear()

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new


def _short(file: str) -> str:
    return os.path.relpath(file) if os.path.isabs(file) and Path(file).is_relative_to(Path.cwd()) else file


def in_words(finding: Finding) -> str:
    is_a_cell = re.search(r"ipykernel_\d+|<ipython-input", finding.file)  # whose file has a name that means nothing
    file = f"{_short(finding.file)}:" if finding.file and not is_a_cell else "line "
    place = f", {file}{finding.line}" if finding.line else ""
    kind = f"a remark ({finding.kind})" if not finding.is_fault else finding.kind
    quote = f"\n    {finding.source.strip()}" if finding.source else ""
    return f"gpulab: {kind}{f' in {finding.kernel}' * bool(finding.kernel)}{place}:{quote}\n{finding.message}"


def save(path: Path, status: int | None, findings: list[Finding]) -> None:
    rows = [{"kind": f.kind, "file": f.file or None, "line": f.line, "message": f.message} for f in findings]
    text = json.dumps({"version": VERSION, "status": status, "findings": rows}, indent=1)
    path.write_text(text + "\n", encoding="utf-8")
