"""How closely our encodings follow the makers'."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MIN_SHARE_EQUAL = 0.999
TOLERANCE = 1e-4
"""The relative error allowed in a latent. A code that so small a change would flip is a near-tie."""


@dataclass(frozen=True)
class Reference:
    """The makers' encoding of one clip."""

    encoding: np.ndarray
    """Codes (codebooks, frames) or latents (frames, dim)."""
    margins: np.ndarray
    """For each code, the relative change in its latent that would make it another. Empty for latents."""
    reach: int = 0
    """How many later frames a first-codebook code feeds into, in the other codebooks."""


@dataclass(frozen=True)
class Agreement:
    clips: int
    wrong_shapes: int
    """Clips whose encoding has another shape than the makers'. They count in nothing below."""
    codes: int
    equal_codes: int
    unexplained: int
    """Differences that neither are a near-tie nor follow from an earlier difference."""
    relative_error: float | None
    """The worst clip's, for latents. None for codes."""

    @property
    def share_equal(self) -> float | None:
        return self.equal_codes / self.codes if self.codes else None

    @property
    def exact(self) -> bool:
        if self.wrong_shapes:
            return False
        if self.relative_error is not None:
            return self.relative_error < TOLERANCE
        return (self.share_equal or 0) >= MIN_SHARE_EQUAL and not self.unexplained

    @property
    def findings(self) -> str:
        findings = (
            [f"{self.wrong_shapes} of {self.clips} clips have another shape"] if self.wrong_shapes else []
        )
        if self.relative_error is not None:
            findings.append(f"relative error {self.relative_error:.1e}")
        if self.codes:
            findings.append(f"{self.equal_codes:,} of {self.codes:,} codes equal ({self.share_equal:.3%})")
        if self.unexplained:
            findings.append(f"{self.unexplained:,} differences do not start at a near-tie")
        elif self.equal_codes < self.codes:
            findings.append("every difference starts at a near-tie")
        return "; ".join(findings) or "nothing was compared"

    def __str__(self) -> str:
        return f"{'exact' if self.exact else 'not exact'}: {self.findings}"


def compare(ours: Sequence[np.ndarray], theirs: Sequence[Reference]) -> Agreement:
    """Judges encodings of the same waveforms, in the same order."""
    wrong_shapes = codes = equal_codes = unexplained = 0
    errors = []
    for encoding, reference in zip(ours, theirs, strict=True):
        if encoding.shape != reference.encoding.shape:
            wrong_shapes += 1
        elif np.issubdtype(reference.encoding.dtype, np.floating):
            errors.append(np.linalg.norm(encoding - reference.encoding) / np.linalg.norm(reference.encoding))
        else:
            differs = encoding != reference.encoding
            codes += differs.size
            equal_codes += int((~differs).sum())
            unexplained += int((_origins(differs, reference.reach) & ~(reference.margins < TOLERANCE)).sum())
    worst = float(np.max(errors)) if errors else None  # np.max keeps a NaN, which max() may lose
    return Agreement(len(ours), wrong_shapes, codes, equal_codes, unexplained, worst)


def _origins(differs: np.ndarray, reach: int) -> np.ndarray:
    """The differences with none upstream: each codebook quantizes what the ones before it left."""
    upstream = np.zeros_like(differs)
    upstream[1:] = np.logical_or.accumulate(differs[:-1], axis=0)
    for frame in np.flatnonzero(differs[0]):
        upstream[1:, frame : frame + reach + 1] = True
    return differs & ~upstream
