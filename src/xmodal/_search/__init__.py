"""Top-k search of a gallery, exact and approximate."""
