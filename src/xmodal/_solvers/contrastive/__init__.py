"""Contrastive learning: `algorithm` shows the whole fit, and `step` one batch."""
