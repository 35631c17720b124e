"""`audit`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from speech_assets.cli.common import AsJson, DatasetName, ReleaseId, open_project, print_json
from speech_assets.wording import duration, terminal_text

if TYPE_CHECKING:
    from speech_assets.reference.agreement import Agreement


def audit(
    context: typer.Context,
    dataset: DatasetName,
    samples: Annotated[int, typer.Option(min=1, help="How many kept clips to encode again.")] = 10,
    release_id: ReleaseId = None,
    as_json: AsJson = False,
) -> None:
    """Encode some of a release's clips with the makers' own package, and compare the codes."""
    from speech_assets.reference import audit as reference

    found = reference.audit(open_project(context), dataset, release_id, samples)
    release, recipe = found.release, found.release.format.recipe
    if as_json:
        print_json(
            {
                "release": release.id,
                "codec": recipe.codec,
                "weights": release.manifest.models["codec"],
                "precision": recipe.precision,
                "audio_s": found.audio_s,
                **_figures(found.agreement),
                "samples": [{"id": name, **_figures(own)} for name, own in found.samples.items()],
            }
        )
    else:
        print(
            f"Encoded {len(found.samples):,} of the {release.manifest.kept:,} clips of release {release.id} "
            f"({duration(found.audio_s / 3600)}) with the makers' code for {recipe.codec}, in float32."
        )
        for name, own in found.samples.items():
            if not own.exact or own.equal_codes < own.codes:
                print(f"  {terminal_text(name)}: {own.findings}")
        print(f"The release is {found.agreement}.")
        if recipe.precision != "float32":
            print(f"It was built in {recipe.precision}, which gives up exactness for speed.")
    if not found.agreement.exact:
        raise typer.Exit(1)


def _figures(agreement: "Agreement") -> dict[str, Any]:
    return {"exact": agreement.exact, "share_equal": agreement.share_equal, **vars(agreement)}
