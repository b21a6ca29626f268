"""From the arrays of some files to a layout. Where the files leave a doubt, it is an error."""
