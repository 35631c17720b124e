"""`push`: gives a target one of a dataset's releases."""

from pathlib import Path

from filelock import FileLock

from speech_assets.errors import SpeechAssetsError, explaining
from speech_assets.project import Project
from speech_assets.publishing.folder import push_to_folder
from speech_assets.publishing.outgoing import Outgoing, Pushed
from speech_assets.store import files
from speech_assets.store.cache import cache_folder
from speech_assets.targets import Target


def push(project: Project, dataset: str, target: Target, release: str | None = None) -> Pushed:
    """Pushes the latest release, or the one named. Only what the target lacks is sent."""
    store = project.store(dataset)
    with explaining(), FileLock(project.state_dir / f"push-{files.fingerprint(target.url)}.lock"):
        found = store.find(release)
        outgoing = Outgoing(store.release_path(found), store.manifest(found))
        if outgoing.manifest.rehearsal:
            raise SpeechAssetsError(
                f"Release {found} is a rehearsal: its weights are untrained and its codes mean nothing, "
                "so it is not pushed."
            )
        if outgoing.manifest.id != found:
            raise SpeechAssetsError(f"The manifest in {outgoing.folder} is damaged; `build` mends it.")
        if target.repository:
            from speech_assets.publishing.hub import push_to_hub

            return push_to_hub(outgoing, target.repository, public=not target.private)
        return push_to_folder(outgoing, _outside_the_store(project, files.location(target.url)))


def _outside_the_store(project: Project, target: Path) -> Path:
    """A push replaces and removes files, which nothing may do to a stored release."""

    def spelt(path: Path) -> str:
        return f"{path.resolve() if files.is_local(path) else path}/"

    stored = [project.store(name).folder for name in project.names]
    for folder in (*stored, cache_folder(files.location(project.data_dir)).parent):
        if spelt(target).startswith(spelt(folder)):
            raise SpeechAssetsError(f"{target} lies in {folder}, which builds keep; choose another target.")
    return target
