"""What is kept beside vectors to say which encoder made them."""

from collections.abc import Callable

#: For "image" and for "text", a "name" and a "revision". A user's own encoder has no revision.
#: "text" also has the "prompt" that a sentence model puts before each text, if there is one.
Identity = dict[str, dict[str, str]]

KINDS = ("image", "text")
#: Starts the revision of a model in a folder, which is a digest of its files.
DIGEST = "sha256:"


def name_of(identity: Identity) -> str:
    """One string, equal for encoders whose vectors can be mixed. A model's folder may move."""

    def one(model: dict[str, str]) -> str:
        if model["revision"].startswith(DIGEST):
            return model["revision"]
        return "@".join(filter(None, (model["name"], model["revision"])))

    return _joined(identity, one)


def described(identity: Identity) -> str:
    """The encoder as messages name it."""
    return _joined(identity, lambda m: " at ".join(filter(None, (m["name"], m["revision"]))))


def _joined(identity: Identity, one: Callable[[dict[str, str]], str]) -> str:
    models = " + ".join(dict.fromkeys(one(identity[kind]) for kind in KINDS))
    prompt = identity["text"].get("prompt")
    return f"{models} with the prompt {prompt!r}" if prompt else models
