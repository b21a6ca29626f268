"""Reading a table of cells from a file, for data sets and for caption files alike."""
