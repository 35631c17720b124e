"""The dataset card: `README.md`, computed from the release."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from speech_assets.codecs import CODECS
from speech_assets.formats.base import Format
from speech_assets.formats.hub_terms import hub_language, hub_license
from speech_assets.reasons import REASONS
from speech_assets.sources import Credit
from speech_assets.store.datasets import Manifest
from speech_assets.wording import duration, markdown_text

TEMPLATES = Path(__file__).with_name("cards")
SIZES = ("n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M", "100M<n<1B", "1B<n<10B")


@functools.cache
def version() -> str:
    """Changes whenever a card would be worded differently."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(TEMPLATES.iterdir()))).hexdigest()


@functools.cache
def _environment() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(count="{:,}".format, hours=duration, text=markdown_text, yaml=_yaml)
    return environment


def render(output: Format, manifest: Manifest, figures: Any) -> str:
    """`figures` is the ledger's `Statistics`."""
    credits = [source.credit() for source in output.recipe.source]
    made_up = any(source.synthetic for source in output.recipe.source)
    made_up |= bool(manifest.recipe.get("synthetic_scores"))
    return (
        _environment()
        .get_template(output.card)
        .render(
            format=output,
            manifest=manifest,
            figures=figures,
            credits=credits,
            codec=CODECS.load(output.recipe.codec).title,
            reasons=REASONS,
            front_matter=_front_matter(output, manifest, credits, figures.synthetic > 0 or made_up),
            settings={name: value for name, value in manifest.recipe.items() if value not in (None, [], {})},
        )
    )


def _front_matter(
    output: Format, manifest: Manifest, credits: Sequence[Credit], synthetic: bool
) -> dict[str, Any]:
    licenses = sorted({hub_license(credit.license) for credit in credits})
    languages = sorted({code for credit in credits if (code := hub_language(credit.language or ""))})
    tags = ["speech", "audio-tokens", output.recipe.codec, "speech-assets"]
    return {
        "pretty_name": output.title + (" (rehearsal)" if manifest.rehearsal else ""),
        "license": licenses[0] if len(licenses) == 1 else licenses,
        **({"language": languages} if languages else {}),
        "task_categories": ["text-to-speech"],
        "tags": tags + ["synthetic"] * synthetic,
        "size_categories": [SIZES[min(max(len(str(manifest.kept)) - 3, 0), len(SIZES) - 1)]],
        "configs": output.configs(manifest.shards),
        **({"dataset_info": {"features": features}} if (features := output.features()) else {}),
    }


def _yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=100).rstrip()
