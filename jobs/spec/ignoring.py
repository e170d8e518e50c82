"""What a snapshot leaves out.

A folder's `.amlignore` decides alone, as Microsoft's client reads it. Without one, git's rules apply: those of the
repository above the folder and those within it. Either way, secrets and environments stay out unless a `!` names them.
"""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

_PRIVATE = re.compile(r"\.git|\.venv|\.env(\.(.+\.)?local)?")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class _IgnoreFile(NamedTuple):
    patterns: Any
    exceptions: list[str]
    """Its `!` rules, without the mark."""
    above: str
    """The path from its folder down to the snapshot's."""
    below: str
    """The path from the snapshot's folder down to its own."""

    def verdict(self, name: str) -> bool | None:
        """True to leave out, False to keep, None if no rule matches."""
        verdict: bool | None = self.patterns.check_file(self.above + name.removeprefix(self.below)).include
        return verdict


@dataclass(frozen=True)
class Rules:
    files: tuple[_IgnoreFile, ...]
    """The one that counts most comes first."""
    as_git: bool

    def keeps_file(self, name: str) -> bool:
        base = name.rpartition("/")[2]
        return not self._ignores(name) and (not _PRIVATE.fullmatch(base) or self._names(name, base))

    def entering(self, name: str, folder: Path) -> "Rules | None":
        """The rules within a folder, or None if nothing in it is sent."""
        if self._ignores(f"{name}/") and (self.as_git or not self._may_rescue_from(name)):
            return None
        private = _PRIVATE.fullmatch(folder.name) or any((folder / mark).exists() for mark in _ENVIRONMENT_MARKS)
        if private and not self._names(f"{name}/", folder.name):
            return None
        own = _read(folder / ".gitignore", as_git=True, below=f"{name}/") if self.as_git else ()
        return replace(self, files=own + self.files) if own else self

    def _verdict(self, name: str) -> bool | None:
        return next((verdict for file in self.files if (verdict := file.verdict(name)) is not None), None)

    def _ignores(self, name: str) -> bool:
        return self._verdict(name) is True

    def _names(self, name: str, base: str) -> bool:
        # A rule such as `!*/` lets much through, and was not written with a secret in mind.
        rules = (rule for file in self.files for rule in file.exceptions)
        return self._verdict(name) is False and any(base in rule.split("/") for rule in rules)

    def _may_rescue_from(self, name: str) -> bool:
        """Unlike git, `.amlignore` can take a file back from a folder that it leaves out."""
        for rule in (rule.rstrip("/") for file in self.files for rule in file.exceptions):
            steps = zip(name.split("/"), rule.lstrip("/").partition("**")[0].split("/"), strict=False)
            if "/" not in rule or all(fnmatchcase(step, pattern + "*" * ("**" in rule)) for step, pattern in steps):
                return True
        return False


def rules_for(folder: Path, use_git: bool) -> Rules:
    if (folder / ".amlignore").is_file() or not use_git:
        return Rules(_read(folder / ".amlignore", as_git=False), as_git=False)
    folder = folder.resolve()
    chain = [folder, *folder.parents]
    top = next((index for index, item in enumerate(chain) if (item / ".git").exists()), 0)
    places = [*((item, ".gitignore") for item in chain[: top + 1]), (chain[top], ".git/info/exclude")]
    files: tuple[_IgnoreFile, ...] = ()
    for place, name in places:
        above = "".join(f"{part}/" for part in folder.relative_to(place).parts)
        files += _read(place / name, as_git=True, above=above)
    return Rules(files, as_git=True)


def _read(file: Path, as_git: bool, above: str = "", below: str = "") -> tuple[_IgnoreFile, ...]:
    text = file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""
    lines = [line.rstrip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if not lines:
        return ()
    from pathspec import GitIgnoreSpec, PathSpec
    from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    patterns: list[Any] = []
    for line in lines:
        try:
            pattern = (GitIgnoreSpecPattern if as_git else GitIgnoreBasicPattern)(line)
        except (ValueError, re.error):
            continue  # Git, too, passes over a rule that it cannot read.
        # The spec names this folder, so a rule above that would leave out all of it does not count.
        if not (above and pattern.include and pattern.match_file(above)):
            patterns.append(pattern)
    compiled = (GitIgnoreSpec if as_git else PathSpec)(patterns, backend="simple")
    return (_IgnoreFile(compiled, [line[1:] for line in lines if line.startswith("!")], above, below),)
