"""How `AutoModel` chooses: one function for topics and one for pairs, and what they share."""
