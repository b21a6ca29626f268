"""From bytes to arrays and tables. Nothing here gives a name a meaning."""
