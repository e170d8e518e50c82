"""The engine: work out which files differ between a folder and a store, then move those."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from jobs.data.ledger import Ledger
from jobs.data.pool import each_file
from jobs.data.progress import QUIET, Progress, Totals, files_text
from jobs.data.store import Changed, Entry, Store
from jobs.data.target import Target
from jobs.data.tree import PARTIAL, Keep, Tree, keep_all, read
from jobs.data.uris import as_prefix
from jobs.problems import InputError, Problem, ServiceError

_SHOWN = 20


@dataclass
class Plan:
    """Names are relative. `run` makes the changes, and reports what it moved."""

    run: Callable[[Progress], Totals]
    moves: dict[str, int] = field(default_factory=dict)
    """The size of each file to move."""
    unchanged: int = 0
    deletes: list[str] = field(default_factory=list)
    refused: list[Problem] = field(default_factory=list)
    """Files that cannot move. The others still can."""

    @property
    def totals(self) -> Totals:
        return Totals(len(self.moves), sum(self.moves.values()), self.unchanged, len(self.deletes))

    def carry_out(self, progress: Progress) -> Totals:
        for problem in first_few(self.refused):
            progress.note(f"Leaving out {problem.message}")
        totals = self.run(progress)
        if self.refused:
            summary = Problem(f"{files_text(len(self.refused))} left out; moved {totals}")
            raise InputError([*first_few(self.refused), summary])
        return totals


def upload(store: Store, prefix: str, files: Iterable[tuple[str, Path, int]], progress: Progress = QUIET) -> Totals:
    """Send all these (name, path, size), without looking at what is there. Nothing moves unless all can."""
    prefix = as_prefix(prefix)
    tree = Tree.of((name, path) for name, path, _ in files)
    if refused := drop_bad_names(store, prefix, tree):
        raise InputError(first_few(refused))
    return _send(store, prefix, tree, {name: tree.size(name) for name in tree.stamps}, None, progress)


def fetch(store: Store, path: str, folder: Path, keep: Keep | None = None, progress: Progress = QUIET) -> Totals:
    """Bring a stored folder's files, or one file, into `folder`. If there is nothing, `found` is 0."""
    wanted: Keep = (lambda name: name.endswith("/") or keep(name)) if keep else keep_all
    with Ledger(store.url(as_prefix(path)), folder) as ledger:
        return plan_fetch(store, path, Target(folder), ledger, wanted).carry_out(progress)


def plan_upload(
    store: Store, prefix: str, tree: Tree, listing: Iterable[Entry], ledger: Ledger, expendable: Keep | None = None
) -> Plan:
    """Stored files that the tree lacks are deleted if `expendable` says so."""
    refused = tree.problems + drop_bad_names(store, prefix, tree)
    waiting = dict.fromkeys(tree.stamps)
    spelling = {name.lower(): name for name in tree.stamps} if store.ignores_case else {}
    doubtful: list[tuple[str, Entry]] = []
    deletes = []
    for entry in listing:
        name = entry.name[len(prefix) :]
        name = spelling.get(name.lower(), name) if spelling else name
        if (stamp := tree.stamps.get(name)) is None:
            if expendable and name and name[-1] != "/" and expendable(name) and not Path(tree.path(name)).exists():
                deletes.append(name)
        elif ledger.knows(name, stamp, entry.etag):
            del waiting[name]
        elif entry.size == tree.size(name):
            doubtful.append((name, entry))

    def compare(item: tuple[str, Entry], _lanes: int) -> None:
        name, entry = item
        if store.holds(entry, tree.chunks(name)):
            ledger.add(name, tree.stamps[name], entry.etag)
            del waiting[name]

    # A file that cannot be compared is sent, and any fault shows then.
    each_file(compare, doubtful, lambda item: item[1].size)
    moves = {name: tree.size(name) for name in waiting}
    if tree.problems:  # An unreadable folder looks just like a deleted one.
        deletes = []
    unchanged = len(tree.stamps) - len(moves)

    def run(progress: Progress) -> Totals:
        totals = _send(store, prefix, tree, moves, ledger, progress)
        return totals + Totals(unchanged=unchanged) + delete_stored(store, prefix, deletes)

    return Plan(run, moves, unchanged, deletes, refused)


def plan_fetch(store: Store, path: str, target: Target, ledger: Ledger, keep: Keep, delete: bool = False) -> Plan:
    entries, folders = _stored(store, path, keep)
    refused = [Problem(f"{name!r}: {why}") for name in entries if (why := target.objection(name))]
    deletes = [name for name in target.names(keep) if name not in entries] if delete and entries else []
    count = len(entries) - len(refused)
    doubtful: list[tuple[str, bytes]] = []
    for name in list(entries):
        stamp = None if refused and target.objection(name) and entries.pop(name) else target.stamp(name)
        if stamp and ledger.knows(name, stamp, entries[name].etag):
            del entries[name]
        elif stamp and int.from_bytes(stamp[:8], "little") == entries[name].size:
            doubtful.append((name, stamp))

    def compare(item: tuple[str, bytes], _lanes: int) -> None:
        name, stamp = item
        if store.holds(entries[name], read(target.path(name), stamp)):
            ledger.add(name, stamp, entries.pop(name).etag)

    each_file(compare, doubtful, lambda item: entries[item[0]].size)
    moves = {name: entry.size for name, entry in entries.items()}

    def run(progress: Progress) -> Totals:
        for name in deletes:
            target.delete(name)
        for folder in folders:
            if not target.objection(folder) and not Path(target.path(folder)).exists():
                target.make_folder(folder)
        totals = _receive(store, entries, target, ledger, progress)
        return totals + Totals(unchanged=count - len(moves), deleted=len(deletes))

    return Plan(run, moves, count - len(moves), deletes, refused)


def drop_bad_names(store: Store, prefix: str, tree: Tree) -> list[Problem]:
    """Take the files that the store cannot name out of the tree."""
    spelling: dict[str, str] = {}
    bad = {}
    for name in tree.stamps:
        if why := store.objection(prefix + name):
            bad[name] = why
        elif store.ignores_case and spelling.setdefault(name.lower(), name) != name:
            bad[name] = f"a share cannot tell it from {spelling[name.lower()]!r}"
    for name in bad:
        del tree.stamps[name]
    return [Problem(f"{name!r}: {why}", "rename it, or leave it out") for name, why in bad.items()]


def delete_stored(store: Store, prefix: str, names: list[str]) -> Totals:
    finish(each_file(lambda name, _: store.delete(prefix + name), names, lambda _: 0))
    return Totals(deleted=len(names))


def first_few(problems: list[Problem]) -> list[Problem]:
    more = [Problem(f"and {len(problems) - _SHOWN:,} more")] if len(problems) > _SHOWN else []
    return problems[:_SHOWN] + more


def finish(problems: list[Problem]) -> None:
    """Raise what went wrong with single files, now that the others have moved."""
    if problems:
        error = ServiceError("")
        error.problems = first_few(problems)
        error.args = ("\n".join(map(str, error.problems)),)
        raise error


def _send(
    store: Store, prefix: str, tree: Tree, sizes: dict[str, int], ledger: Ledger | None, progress: Progress
) -> Totals:
    progress.expect(len(sizes), sum(sizes.values()))
    sent: list[int] = []

    def send(name: str, lanes: int) -> None:
        parts: list[int] = []

        def count(size: int) -> None:
            parts.append(size)
            progress.advance(0, size)

        etag = store.write(prefix + name, sizes[name], tree.chunks(name), lanes, count)
        if ledger:
            ledger.add(name, tree.stamps[name], etag)
        sent.append(sum(parts))
        progress.advance(1, sizes[name] - sum(parts))

    finish(each_file(send, sizes, sizes.__getitem__))
    return Totals(len(sent), sum(sent))


def _receive(store: Store, entries: dict[str, Entry], target: Target, ledger: Ledger, progress: Progress) -> Totals:
    progress.expect(len(entries), sum(entry.size for entry in entries.values()))

    def counted(chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            progress.advance(0, len(chunk))
            yield chunk

    def receive(name: str, lanes: int, tries: int = 3) -> None:
        entry = entries[name]
        try:
            ledger.add(name, target.write(name, counted(store.chunks(entry, lanes))), entry.etag)
        except Changed:
            if tries == 1 or (newer := store.stat(entry.name)) is None:
                raise
            entries[name] = newer
            receive(name, lanes, tries - 1)
        else:
            progress.advance(1, 0)

    problems = each_file(receive, entries, lambda name: entries[name].size)
    target.settle()
    finish(problems)
    return Totals(len(entries), sum(entry.size for entry in entries.values()))


def _stored(store: Store, path: str, keep: Keep) -> tuple[dict[str, Entry], set[str]]:
    """The files by relative name, and the folders."""
    prefix = as_prefix(path)
    entries: dict[str, Entry] = {}
    folders: set[str] = set()
    listed = False
    for entry in store.list(prefix):
        listed = True
        name = entry.name[len(prefix) :]
        parent, _, base = name.rpartition("/")
        if keep(name) and not PARTIAL.fullmatch(base):
            while parent and parent not in folders:
                folders.add(parent)
                parent = parent.rpartition("/")[0]
            if base:
                entries[name] = entry
    if not listed and path != prefix and (single := store.stat(path)):
        return {name: single for name in [path.rpartition("/")[2]] if keep(name)}, set()
    # A mount marks each folder with an empty blob of the same name.
    for name in folders:
        if name in entries and entries[name].size == 0:
            del entries[name]
    return entries, folders
