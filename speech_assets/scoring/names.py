"""The names of the scores, as they are spelt in `annotation_scores` and in the heads' file names."""

EMOTIONS = (
    "Affection",
    "Amusement",
    "Anger",
    "Astonishment_Surprise",
    "Awe",
    "Bitterness",
    "Concentration",
    "Confusion",
    "Contemplation",
    "Contempt",
    "Contentment",
    "Disappointment",
    "Disgust",
    "Distress",
    "Doubt",
    "Elation",
    "Embarrassment",
    "Emotional_Numbness",
    "Fatigue_Exhaustion",
    "Fear",
    "Helplessness",
    "Hope_Enthusiasm_Optimism",
    "Impatience_and_Irritability",
    "Infatuation",
    "Interest",
    "Intoxication_Altered_States_of_Consciousness",
    "Jealousy_&_Envy",
    "Longing",
    "Malevolence_Malice",
    "Pain",
    "Pleasure_Ecstasy",
    "Pride",
    "Relief",
    "Sadness",
    "Sexual_Lust",
    "Shame",
    "Sourness",
    "Teasing",
    "Thankfulness_Gratitude",
    "Triumph",
)

ATTRIBUTES = (
    "Age",
    "Arousal",
    "Authenticity",
    "Background_Noise",
    "Confident_vs._Hesitant",
    "Gender",
    "High-Pitched_vs._Low-Pitched",
    "Monotone_vs._Expressive",
    "Recording_Quality",
    "Serious_vs._Humorous",
    "Soft_vs._Harsh",
    "Submissive_vs._Dominant",
    "Valence",
    "Vulnerable_vs._Emotionally_Detached",
    "Warm_vs._Cold",
)

QUALITIES = (
    "score_background_quality",
    "score_content_enjoyment",
    "score_overall_quality",
    "score_speech_quality",
)

SCORES = EMOTIONS + ATTRIBUTES + QUALITIES

FOLDERS = {"Intoxication_Altered_States_of_Consciousness": "Intoxication_Altered_States"}
"""The scores whose folder in a release has another name."""
