"""Search and evaluation."""
