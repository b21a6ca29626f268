"""What every part shares: views, labels, validation, blocks of rows and threads."""
