"""`gpuyard data push` and `pull` against tuned rclone, through a sink with TLS.

gpuyard always sends and checks checksums. rclone is timed both with its own, which is the like comparison, and
without. Ours are CRC-64 and rclone's are MD5. The full run needs 12 GB in the temporary folder.
"""

import json
import os
import shlex
import shutil
import tempfile
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import md5
from pathlib import Path
from typing import Any

from benchmarks import service, sink
from benchmarks.harness import ROOT, Command, Table, Timing, arguments, measure, run
from benchmarks.sink import PATTERN, Sink
from localcloud.home import Home
from localcloud.tools import Tools

SMALL = 100_000
MOST_MEMORY = 250
MANY = ["--transfers=256", "--checkers=256"]
UNCHECKED = ["--ignore-checksum", "--azureblob-disable-checksum"]
BLOCKS = ["--azureblob-chunk-size=8M", "--azureblob-upload-concurrency=16"]


@dataclass(frozen=True)
class Bench:
    folder: Path
    arm: service.Service
    sink: Sink
    program: Path

    def ours(self, *words: Any, **options: Any) -> Command:
        return self.arm.gpuyard("data", *words, **options)

    def rclone(self, *words: Any, **options: Any) -> Command:
        variables = {
            "RCLONE_AZUREBLOB_SAS_URL": f"{self.sink.url}/bench/default?sig=static",
            "RCLONE_AZUREBLOB_NO_CHECK_CONTAINER": "true",
            "RCLONE_CA_CERT": str(self.arm.folder / "ca.pem"),
            "RCLONE_CONFIG": os.devnull,
        }
        return Command([self.program, *words], env=self.arm.environment() | variables, **options)

    def start_anew(self) -> None:
        self.sink.reset()
        shutil.rmtree(self.arm.folder / "home", ignore_errors=True)

    def files(self, count: int, size: int) -> Path:
        """Hard links to a thousand files, in folders of a thousand."""
        root = self.folder / f"{count}x{size}"
        for number in range(0 if root.exists() else count):
            path = root / f"{number // 1000:04}" / f"{number:012}.jpg"
            if number % 1000 == 0:
                path.parent.mkdir(parents=True)
            if number < 1000:
                path.write_bytes(PATTERN[number : number + size])
            else:
                path.hardlink_to(root / "0000" / f"{number % 1000:012}.jpg")
        return root


HERE, THERE = "workspaceblobstore/set", ":azureblob:default/set"


def against_both(table: Table, work: str, timings: list[Timing], goal: float | None, bare: float | None = None) -> None:
    ours, checked, unchecked = timings
    table.add(work, ours, checked, goal)
    table.add(f"{work}; rclone without checksums", ours, unchecked, bare)


def stocked(bench: Bench, count: int, size: int) -> dict[str, Any]:
    """Options for a pull to `out` of blobs that are as gpuyard leaves them, with the MD5 that Azure adds."""
    out, seed = bench.folder / "out", bench.folder / "seed"
    seed.write_bytes(PATTERN[:size])
    run(bench.ours("push", seed, HERE, before=bench.start_anew))
    blob = replace(bench.sink.blobs["set/seed"], md5=b64encode(md5(PATTERN[:size]).digest()).decode())

    def stock() -> None:
        bench.start_anew()
        bench.sink.reset({f"set/{number // 1000:04}/{number:012}.jpg": blob for number in range(count)})
        shutil.rmtree(out, ignore_errors=True)

    return {"before": stock, "check": lambda _: sum(file.stat().st_size for file in out.glob("*/*")) == count * size}


def small_files(bench: Bench, table: Table, count: int, runs: int, link: str, goals: bool) -> None:
    source = bench.files(count, SMALL)
    fresh = {"before": bench.start_anew, "check": lambda _: bench.sink.received >= count * SMALL}
    copy = ["copy", source, THERE, *MANY, "--no-check-dest"]
    piped = bench.rclone("rcat", f"{THERE}.tar", *BLOCKS, **fresh)
    pipeline = f"tar -cf - --hard-dereference -C {shlex.quote(str(source))} . | {shlex.join(map(str, piped.argv))}"
    plain, packed, checked, unchecked, tar = measure(
        bench.ours("push", source, HERE, **fresh),
        bench.ours("push", source, HERE, "--pack", **fresh),
        bench.rclone(*copy, **fresh),
        bench.rclone(*copy, *UNCHECKED, **fresh),
        replace(piped, argv=["bash", "-o", "pipefail", "-c", pipeline]),
        runs=runs,
    )
    work = f"{count:,} files of 100 kB, {link}"
    against_both(table, f"push {work}", [plain, checked, unchecked], 1.5 if goals else None)
    against_both(table, f"push --pack {work}", [packed, checked, unchecked], *((3, 2) if goals else (None, None)))
    table.add(f"push --pack {work}; tar piped to rclone", packed, tar)

    out, full = bench.folder / "out", stocked(bench, count, SMALL)
    copy = ["copy", THERE, out, *MANY, "--fast-list", "--inplace", "--multi-thread-streams=0"]
    pulls = bench.ours("pull", HERE, out, **full), bench.rclone(*copy, **full), bench.rclone(*copy, *UNCHECKED, **full)
    against_both(table, f"pull {work}", measure(*pulls, runs=runs), 1 if goals else None)
    shutil.rmtree(out)


def large_file(bench: Bench, table: Table, blocks: int, runs: int) -> None:
    source, out, size = bench.folder / "model.bin", bench.folder / "out", blocks * len(PATTERN)
    with source.open("wb") as stream:
        stream.writelines([PATTERN] * blocks)
    sent = {"before": bench.start_anew, "check": lambda _: [blob.size for blob in bench.sink.blobs.values()] == [size]}
    copy = ["copy", source, THERE, *BLOCKS, "--no-check-dest"]
    pushes = bench.ours("push", source, HERE, **sent), bench.rclone(*copy, **sent)
    timings = measure(*pushes, bench.rclone(*copy, *UNCHECKED, **sent), runs=runs)
    against_both(table, f"push one file of {size / 1e9:.2g} GB", timings, 1.5)

    def fetching(push: Command) -> dict[str, Any]:
        """Each tool fetches the blob as it wrote it, with its own kind of checksum."""
        run(push)
        blobs = bench.sink.blobs

        def stock() -> None:
            bench.sink.reset(blobs)
            shutil.rmtree(out, ignore_errors=True)

        return {"before": stock, "check": lambda _: (out / source.name).stat().st_size == size}

    ours, theirs = map(fetching, pushes)
    source.unlink()
    copy = ["copy", THERE, out, "--multi-thread-streams=16"]
    pulls = bench.ours("pull", HERE, out, **ours), bench.rclone(*copy, **theirs)
    fetched = measure(*pulls, bench.rclone(*copy, *UNCHECKED, **theirs), runs=runs)
    against_both(table, f"pull one file of {size / 1e9:.2g} GB", fetched, 1.5)
    memory(table, "one large file", timings[0], fetched[0])
    shutil.rmtree(out)


def repeats(bench: Bench, table: Table, count: int, runs: int, goals: bool) -> None:
    """Without `goals` it is a check of scale, and rclone, whose first copy would take minutes, sits it out."""
    source = bench.files(count, 1000)
    bench.start_anew()
    commands = [bench.ours("push", source, f"{HERE}-plain"), bench.ours("push", source, f"{HERE}-packed", "--pack")]
    commands += [bench.rclone("copy", source, THERE, *MANY, "--fast-list")] if goals else []
    first = [run(command) for command in commands]
    sent = bench.sink.received
    again = measure(*(replace(item, check=lambda _: bench.sink.received == sent) for item in commands), runs=runs)
    for index, (work, goal) in enumerate((("push", 2.5), ("push --pack", 5))):
        if goals:
            table.add(f"unchanged {work} of {count:,} files", again[index], again[2], goal)
        else:
            table.row(f"first {work} of {count:,} files of 1 kB, 0 ms", first[index], None, None, None, None)
            table.row(f"unchanged {work} of {count:,} files, 0 ms", again[index], None, None, None, None)
    if goals:
        pull = run(bench.ours("pull", HERE, bench.folder / "out", **stocked(bench, count, SMALL // 2)))
        memory(table, f"push, push --pack and pull of {count:,} files", *first[:2], *again[:2], pull)
        shutil.rmtree(bench.folder / "out")
    shutil.rmtree(source)


def small_change(bench: Bench, table: Table, count: int) -> None:
    source = bench.files(count, SMALL)
    push = bench.ours("push", source, HERE, "--pack")
    run(replace(push, before=bench.start_anew))
    whole = bench.sink.received
    for path in sorted(source.glob("*/*"))[::100]:
        path.unlink()
        path.write_bytes(PATTERN[-SMALL:])
    timing = run(replace(push, check=lambda stdout: f"sent {count // 100:,} files" in stdout))
    share = bench.sink.received / whole - 1
    work = f"push --pack after 1% of {count:,} files changed"
    table.row(work, timing, None, f"{share:.2%} of the bytes", "2% at most", share <= 0.02)
    shutil.rmtree(source)


def memory(table: Table, work: str, *timings: Timing) -> None:
    peak = max(timing.rss for timing in timings)
    table.row(f"peak memory, {work}", f"{peak:.0f} MB", None, None, f"under {MOST_MEMORY} MB", peak < MOST_MEMORY)


@contextmanager
def prepared() -> Iterator[Bench]:
    # rclone would take settings and credentials from these.
    for name in [name for name in os.environ if name.startswith(("AZURE_", "RCLONE_"))]:
        del os.environ[name]
    program = Tools(Home(ROOT / ".cache")).conda("rclone", ["rclone"]) / "bin" / "rclone"
    with tempfile.TemporaryDirectory() as folder, service.serve() as arm, sink.serve(arm.folder / "ca.pem") as blobs:
        connection = arm.folder / "connection.json"
        connection.write_text(json.dumps(json.loads(connection.read_bytes()) | {"blob": blobs.url + "/{account}"}))
        yield Bench(Path(folder), arm, blobs, program)


def main() -> None:
    options = arguments(__doc__, runs=3)
    scale, runs = (100 if options.quick else 1), options.runs
    with prepared() as bench:
        table = Table("Transfers", "tuned rclone")
        small_files(bench, table, 50_000 // scale, runs, "30 ms", goals=True)
        small_change(bench, table, 50_000 // scale)
        large_file(bench, table, 1000 // scale, runs)
        repeats(bench, table, 118_000 // scale, runs, goals=True)
        bench.sink.delay = 0
        small_files(bench, table, 5000 // scale, runs, "0 ms", goals=False)
        bench.sink.delay, bench.sink.bytes_per_second = 0.03, 125e6
        small_files(bench, table, 5000 // scale, 1, "30 ms, 1 Gbit/s", goals=False)
        bench.sink.delay, bench.sink.bytes_per_second = 0, float("inf")
        repeats(bench, table, 1_200_000 // scale**2, 1, goals=False)


if __name__ == "__main__":
    main()
