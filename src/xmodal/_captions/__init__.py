"""Captions and metadata, read from their files and joined to photos."""
