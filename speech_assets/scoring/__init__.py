"""The 59 scores of Empathic-Insight-Voice-Plus, and the model that gives them."""
