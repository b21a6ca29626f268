"""Binary codes: for the similarities of any embeddings, and for a gallery with known labels."""
