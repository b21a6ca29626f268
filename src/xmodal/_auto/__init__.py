"""The search behind `AutoModel`."""
