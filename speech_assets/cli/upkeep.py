"""`verify` and `gc`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from speech_assets.cli.common import AsJson, ReleaseId, open_project, print_json
from speech_assets.errors import SpeechAssetsError
from speech_assets.wording import size, terminal_text

if TYPE_CHECKING:
    from speech_assets.upkeep.garbage import Garbage


def verify(
    context: typer.Context,
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="A dataset, or a release's folder.")],
    release_id: ReleaseId = None,
    as_json: AsJson = False,
) -> None:
    """Check a release against its checksums and its expectations."""
    import msgspec

    from speech_assets.release import open_release
    from speech_assets.upkeep import verify as verifying

    release = open_release(dataset, release_id, project=context.obj)
    results = verifying.verify(release)
    passed = all(result.passed for result in results)
    if as_json:
        checks = [{**msgspec.to_builtins(result), "passed": result.passed} for result in results]
        print_json({"release": release.id, "path": str(release.path), "passed": passed, "checks": checks})
    else:
        for result in results:
            print(
                f"ok      {result.name}" if result.passed else terminal_text(f"FAILED  {result.sentence()}")
            )
        verdict = "is whole." if passed else "is damaged. If it is the latest, `build` mends it."
        print(f"Release {release.id} {verdict}")
    raise typer.Exit(0 if passed else 1)


def gc(
    context: typer.Context,
    datasets: Annotated[
        list[str] | None, typer.Argument(metavar="[DATASET]...", help="All, if none.")
    ] = None,
    keep: Annotated[int, typer.Option(min=1, help="How many of the newest releases stay.")] = 1,
    speech: Annotated[bool, typer.Option("--speech", help="Also remove unused synthesized speech.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove old releases, trials, opt-outs and unused cache. It says what it would remove, and asks."""
    from speech_assets.upkeep.finding import find_garbage
    from speech_assets.upkeep.garbage import remove

    project = open_project(context)
    names = [project.store(name).name for name in datasets or project.names]

    def survey() -> "Garbage":
        garbage = find_garbage(project, names, keep, speech)
        if not as_json:
            print(*map(terminal_text, _describe(garbage)), sep="\n")
        return garbage

    with project.exclusive():
        garbage = survey()
        if yes:
            remove(project, garbage)
    if garbage and not (yes or as_json) and sys.stdin.isatty() and (yes := typer.confirm("Remove them?")):
        with project.exclusive():  # it was let go for the question, so that a scheduled build need not wait
            if find_garbage(project, names, keep, speech) != garbage:
                raise SpeechAssetsError("The project has changed meanwhile, so nothing was removed.")
            remove(project, garbage)
    if as_json:
        print_json({"removed": yes, **garbage.counts()})
    elif garbage:
        print(f"Removed {size(garbage.n_bytes)}." if yes else "Nothing was removed; `gc --yes` removes them.")


def _describe(garbage: "Garbage") -> list[str]:
    lines = ["To remove:" if garbage else "There is nothing to remove."]
    for name, releases in garbage.releases.items():
        lines += [
            f"  release {release} of {name} and its lineage ({why})" for release, why in releases.items()
        ]
    if garbage.n_work_files:
        lines.append(f"  {garbage.n_work_files:,} intermediate files")
    if garbage.n_entries:
        opted_out = (
            f", {garbage.n_opted_out:,} of them of samples that opted out" if garbage.n_opted_out else ""
        )
        lines.append(f"  {garbage.n_entries:,} cache entries{opted_out}")
    if garbage:
        lines.append(f"  {size(garbage.n_bytes)} in all")
    return lines + garbage.notes
