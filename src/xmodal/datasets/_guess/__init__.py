"""From names and shapes to roles: the rules that docs/data.md promises."""
