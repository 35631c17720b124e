"""Licences and languages as the Hugging Face Hub spells them. It refuses a card that has any other."""

import re

LICENSES = re.compile(
    r"""
    cc | cc0-1\.0 | cc-by-(2\.0|2\.5|3\.0|4\.0) | cc-by-(sa|nc-nd)-[34]\.0 | cc-by-nd-4\.0
    | cc-by-(nc|nc-sa)-[234]\.0 | cdla-sharing-1\.0 | cdla-permissive-[12]\.0 | odc-by | odbl | pddl | c-uda
    | apache-2\.0 | mit | isc | bsd(-[23]-clause)? | mpl-2\.0 | afl-3\.0 | artistic-2\.0 | unlicense
    | gpl(-[23]\.0)? | agpl-3\.0 | lgpl(-2\.1|-3\.0|-lr)? | gfdl | etalab-2\.0 | eupl-1\.[12]
    | openrail | unknown
    """,
    re.VERBOSE,
)
"""Those of the Hub's ids that corpora come under."""


def hub_license(name: str) -> str:
    """`CC BY-SA 4.0` is `cc-by-sa-4.0`. One that the Hub has no id for is `other`."""
    spelt = re.sub(r"[\s_-]+", "-", name.strip().lower())
    spelt = "cc0-1.0" if spelt in ("cc0", "cc-0") else spelt
    return spelt if LICENSES.fullmatch(spelt) else "other"


def hub_language(locale: str) -> str | None:
    """`zh-CN` is `zh`. None for what is not shaped like an ISO 639 code."""
    code = re.split(r"[-_]", locale.lower())[0]
    return code if re.fullmatch(r"[a-z]{2,3}", code) else None
