"""What is kept beside vectors to say which encoder made them."""

#: For "image" and for "text", a "name" and a "revision". A user's own encoder has no revision.
Identity = dict[str, dict[str, str]]

KINDS = ("image", "text")
#: Starts the revision of a model in a folder, which is a digest of its files.
DIGEST = "sha256:"


def name_of(identity: Identity) -> str:
    """One string, equal for encoders whose vectors can be mixed. A model's folder may move."""

    def one(name: str, revision: str) -> str:
        if revision.startswith(DIGEST):
            return revision
        return f"{name}@{revision}" if revision else name

    return " + ".join(dict.fromkeys(one(**identity[kind]) for kind in KINDS))


def described(identity: Identity) -> str:
    """The encoder as messages name it."""
    models = (
        " at ".join(filter(None, (identity[kind]["name"], identity[kind]["revision"])))
        for kind in KINDS
    )
    return " + ".join(dict.fromkeys(models))
