"""Pushes to a dataset repository on the Hugging Face Hub, as one commit that is tagged with the release's id.

The repository's `release.json` says which of its files are ours. Large files are uploaded before the
commit, and the Hub asks for no content that it has, so an interrupted push changes nothing and resumes.
"""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile
from huggingface_hub.errors import HfHubHTTPError

from speech_assets.errors import SpeechAssetsError
from speech_assets.publishing.outgoing import TRANSFERS, Outgoing, Pushed, refuse_to_replace
from speech_assets.store import files
from speech_assets.store.datasets import MANIFEST, Manifest, ReleaseFile, read_manifest
from speech_assets.targets import HUB

CARD = "README.md"
MOST_FILES = 25_000
"""What the Hub takes in one commit."""
BATCH_BYTES = 2 << 30
"""How much is uploaded in one call, and so how much of a remote release is on this machine at once."""
_ONLY_FRONT_MATTER = re.compile(rb"\s*(---\r?\n((?!\n---).)*\n---)?\s*", re.DOTALL)


def push_to_hub(release: Outgoing, repository: str, public: bool) -> Pushed:
    if len(release.manifest.files) >= MOST_FILES:
        raise SpeechAssetsError(
            f"The release has {len(release.manifest.files):,} files, and the Hub takes fewer than "
            f"{MOST_FILES:,} in a commit; build it with a larger `partition_size`."
        )
    with _explained(repository):
        return _Repository(repository, public).take(release)


class _Repository:
    def __init__(self, name: str, public: bool) -> None:
        self.api, self.name, self.url = HfApi(), name, HUB + name
        self.api.create_repo(name, repo_type="dataset", private=not public, exist_ok=True)
        found = self.api.dataset_info(name)
        self.head, self.public = found.sha, not found.private
        if self.public and not public:
            raise SpeechAssetsError(
                f"{self.url} is public; to push there, pass --public or set `private: false` in `publish_to`."
            )

    def take(self, release: Outgoing) -> Pushed:
        manifest, present = release.manifest, self._files()
        previous = self._manifest(present)
        ours = previous.files if previous else {}

        def holds(name: str, file: ReleaseFile) -> bool:
            found = present.get(name)
            if found is None or found.size != file.size:
                return False
            if found.lfs and found.lfs.sha256:
                return found.lfs.sha256 == file.sha256
            if found.xet_hash:  # a large file of which the Hub keeps no SHA-256
                return ours.get(name) == file
            with self._fetched(name) as path:
                return files.checksum(path) == file.sha256

        changed = [name for name, file in manifest.files.items() if not holds(name, file)]
        taken = [name for name in changed if name in present and name not in ours]
        refuse_to_replace(self.url, (name for name in taken if not self._is_blank_card(present[name])))
        stale = [name for name, file in ours.items() if name not in manifest.files and holds(name, file)]
        if changed or stale or previous != manifest:
            self._commit(release, changed, stale)
        self.api.create_tag(
            self.name, tag=manifest.id, revision=self.head, repo_type="dataset", exist_ok=True
        )
        return release.outcome(self.url, changed, len(stale), self.public)

    def _commit(self, release: Outgoing, changed: list[str], stale: list[str]) -> None:
        manifest = release.manifest
        with contextlib.ExitStack() as kept:
            additions = [
                addition
                for batch in _batches(manifest, changed)
                for addition in self._upload(release, batch, kept)
            ]
            self.head = self.api.create_commit(
                self.name,
                [
                    *additions,
                    CommitOperationAdd(MANIFEST, files.to_json(manifest)),
                    *(CommitOperationDelete(name, is_folder=False) for name in stale),
                ],
                commit_message=f"Release {manifest.id}",
                commit_description=f"{manifest.kept:,} samples, pushed by speech-assets.",
                repo_type="dataset",
                parent_commit=self.head,  # or the Hub refuses: what was read above would be out of date
            ).oid
        if absent := sorted({*manifest.files, MANIFEST} - self._files().keys()):
            raise SpeechAssetsError(f"{self.url} did not take {absent[0]}; does its .gitignore name it?")

    def _upload(
        self, release: Outgoing, names: list[str], kept: contextlib.ExitStack
    ) -> list[CommitOperationAdd]:
        """Uploads the large files. The others travel in the commit, so they are `kept` until then."""
        with contextlib.ExitStack() as copies:
            additions = [CommitOperationAdd(n, copies.enter_context(release.verified(n))) for n in names]
            self.api.preupload_lfs_files(self.name, additions, repo_type="dataset", num_threads=TRANSFERS)
            for addition in additions:
                if addition.path_or_fileobj != b"":  # which is how the client marks what it has uploaded
                    addition.path_or_fileobj = str(
                        kept.enter_context(release.verified(addition.path_in_repo))
                    )
        return additions

    def _files(self) -> dict[str, RepoFile]:
        tree = self.api.list_repo_tree(self.name, recursive=True, revision=self.head, repo_type="dataset")
        return {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}

    def _manifest(self, present: Mapping[str, RepoFile]) -> Manifest | None:
        if MANIFEST not in present:
            return None
        files.check_record_size(f"{self.url}/{MANIFEST}", present[MANIFEST].size)
        with self._fetched(MANIFEST) as path:
            try:
                return read_manifest(path.parent)
            except SpeechAssetsError as error:
                raise SpeechAssetsError(str(error).replace(str(path.parent), self.url)) from None

    def _is_blank_card(self, file: RepoFile) -> bool:
        """The Hub writes such a card when a repository is made on its site with a licence."""
        if file.path != CARD or file.size > 256:
            return False
        with self._fetched(CARD) as path:
            return _ONLY_FRONT_MATTER.fullmatch(path.read_bytes()) is not None

    @contextlib.contextmanager
    def _fetched(self, name: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="speech-assets-") as scratch:
            yield Path(
                self.api.hf_hub_download(
                    self.name, name, repo_type="dataset", revision=self.head, local_dir=scratch
                )
            )


def _batches(manifest: Manifest, names: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    batch_bytes = 0
    for name in names:
        batch.append(name)
        batch_bytes += manifest.files[name].size
        if batch_bytes >= BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


@contextlib.contextmanager
def _explained(repository: str) -> Iterator[None]:
    """The client's errors quote signed URLs, so only the Hub's own words are passed on."""
    try:
        yield
    except (HfHubHTTPError, RuntimeError, ValueError) as error:
        answer = next((e for e in (error, error.__cause__) if isinstance(e, HfHubHTTPError)), None)
        if answer is None:
            reason = " ".join(str(error).split())
        elif answer.response.status_code in (401, 403):
            reason = "it needs a token that may write there; set HF_TOKEN or run `hf auth login`"
        elif answer.response.status_code == 412:
            reason = "someone else has committed in the meantime; push again"
        else:
            reason = f"{answer.response.status_code} {' '.join((answer.server_message or '').split())}"
        raise SpeechAssetsError(
            f"The Hub did not take the push to {repository}: {reason.strip().rstrip('.')}."
        ) from None
