"""`apply` over 200 unchanged jobs beside one `submit`, with 30 ms added to every request."""

import json

from benchmarks.harness import Table, arguments, measure, run
from benchmarks.service import serve
from benchmarks.submit import SPEC, add_region, edit_code, routes, write_project


def main() -> None:
    options = arguments(__doc__)
    count = 20 if options.quick else 200
    with serve(routes) as service:
        add_region(service)
        single = write_project(service.folder / "single", 200)

        def all_kept(out: str) -> bool:
            return [action["action"] for action in json.loads(out)] == ["keep"] * count

        shared = write_project(service.folder / "shared", 200).parent
        (shared / "job.yml").unlink()
        for number in range(count):
            (shared / f"job{number}.yml").write_text(SPEC.replace("0.01", str(number)), encoding="utf-8")
            own = write_project(service.folder / "separate" / f"job{number}", 5)
            edit_code(own)

        table = Table("Applying a folder", "one `submit` of 200 changed files")
        for folder, code in ((shared, "one code folder of 200 files"), (own.parents[1], "5 files of its own each")):
            run(service.gpuyard("apply", folder))
            unchanged = service.gpuyard("apply", folder, "--json", check=all_kept)
            ours, one = measure(
                unchanged, service.gpuyard("submit", single, before=lambda: edit_code(single)), runs=options.runs
            )
            ratio = ours.wall / one.wall
            table.row(
                f"`apply` of {count} unchanged jobs, {code}", ours, one, f"{ratio:.2f}x as long", "under 3x", ratio < 3
            )


if __name__ == "__main__":
    main()
