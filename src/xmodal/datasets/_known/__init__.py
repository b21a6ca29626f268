"""The public data sets that are read as they are distributed."""
