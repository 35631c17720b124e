"""Every reason for which a sample can be dropped. The codes are stable: programs may match on them."""

REASONS: dict[str, str] = {
    "bad_row": "The line or record could not be parsed.",
    "missing_audio": "The audio file does not exist.",
    "empty_audio": "The audio file is empty or holds no samples.",
    "unreadable_audio": "The file is not audio that can be decoded.",
    "truncated_audio": "The audio ends before its header says it should.",
    "non_finite": "The audio or latent holds NaN or infinity.",
    "silent": "The audio is pure silence.",
    "missing_text": "The audio has no transcript.",
    "empty_text": "The transcript is empty.",
    "votes": "The clip's votes fail the Common Voice filter.",
    "filtered": "A filter of the recipe excludes it.",
    "no_speech": "No speech was found in the audio.",
    "too_short": "The clip is shorter than the limit.",
    "too_long": "The clip is longer than the limit.",
    "too_many_tokens": "The row would be longer than the token cap.",
    "transcript_mismatch": "What is heard differs too much from the transcript.",
    "missing_image": "The image was not downloaded or does not exist.",
    "unreadable_image": "The image cannot be decoded.",
    "image_too_large": "The image has more pixels than the limit.",
    "caption_mismatch": "The caption differs from the one recorded with its image.",
    "synthesis_failed": "The synthesizer rejected the text or returned no speech.",
    "missing_member": "The sample lacks one of its files in the tar.",
    "bad_latent": "The latent has the wrong shape or type.",
    "truncated_archive": "The archive is damaged from this point on.",
    "missing_scores": "The sample has no scores.",
    "no_reference": "No other clip of the speaker can serve as reference.",
    "no_bucket": "The sample falls in no bucket.",
    "bucket_full": "Every bucket that the sample falls in is full.",
    "repeated_id": "Another sample has the same id.",
    "duplicate": "Another sample has the same audio.",
    "excluded": "The exclusion file lists the sample or its speaker.",
}

FAULTS = frozenset(
    {
        "bad_row",
        "missing_audio",
        "empty_audio",
        "unreadable_audio",
        "truncated_audio",
        "missing_image",
        "unreadable_image",
        "synthesis_failed",
        "missing_member",
        "bad_latent",
        "truncated_archive",
    }
)
"""Drops that mean a damaged corpus, not a choice. Too many of them stop a release."""
FAILED_DOWNLOAD = "img2dataset reported "
"""Starts the detail of a `missing_image` that is no fault: links die, and the downloader said so."""
