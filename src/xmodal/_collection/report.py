"""What a run of indexing did."""

from dataclasses import dataclass, field
from typing import Any

#: A photo's captions and metadata.
Description = tuple[list[str], dict[str, Any]]


@dataclass
class Added:
    """What `Collection.add` did. It prints as a few sentences.

    Attributes
    ----------
    added, renamed, removed, unchanged : int
        Numbers of photos.
    restored : int
        Photos that were items before, and are back with their captions.
    changed, updated : int
        Photos that were edited; and those of which only the captions or metadata changed.
    left_out : int
        Photos that stay out, because `Collection.remove` removed their items.
    captions_added, captions_removed : int
        Numbers of captions.
    values_set, values_removed : int
        Values of metadata that are new or different; and those that were removed.
    photos_encoded, captions_encoded : int
        How many went through the encoder.
    missing : list of str
        Items that were kept although their whole subfolder is gone, empty or unreadable.
    details : dict
        By id, each change to an existing item, in words, with the text of any removed caption.
    skipped : dict
        The reason for each file that could not be read.
    notes : list of str
        What else was left out or cut.
    """

    added: int = 0
    restored: int = 0
    changed: int = 0
    updated: int = 0
    renamed: int = 0
    removed: int = 0
    unchanged: int = 0
    left_out: int = 0
    captions_added: int = 0
    captions_removed: int = 0
    values_set: int = 0
    values_removed: int = 0
    photos_encoded: int = 0
    captions_encoded: int = 0
    missing: list[str] = field(default_factory=list)
    details: dict[str, list[str]] = field(default_factory=dict, repr=False)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        names = ("added", "restored", "changed", "updated", "renamed", "removed", "unchanged")
        photos = {name: getattr(self, name) for name in names}
        photos |= {"missing": len(self.missing), "left out": self.left_out}
        groups = {
            "Photos": photos | {"skipped": len(self.skipped)},
            "Captions": {"added": self.captions_added, "removed": self.captions_removed},
            "Metadata values": {"set": self.values_set, "removed": self.values_removed},
        }
        sentences = [
            f"{title}: {', '.join(f'{n:,} {name}' for name, n in counts.items() if n)}."
            for title, counts in groups.items()
            if any(counts.values())
        ]
        encoded = f"Encoded: photos {self.photos_encoded:,}, captions {self.captions_encoded:,}."
        return " ".join([*sentences, encoded])

    def tell(self, name: str, *changes: str) -> None:
        self.details.setdefault(name, []).extend(changes)

    def compare(self, before: Description, after: Description) -> list[str]:
        """Count the differences between two descriptions of a photo, and put them in words."""
        (old_texts, old), (new_texts, new) = before, after
        were, are = set(old_texts), set(new_texts)
        lost = [f"caption removed: {text}" for text in old_texts if text not in are]
        gained = [f"caption added: {text}" for text in new_texts if text not in were]
        dropped = [f"{name} removed: {value}" for name, value in old.items() if name not in new]
        given = [
            f"{name} changed from {old[name]} to {value}" if name in old else f"{name} set: {value}"
            for name, value in new.items()
            if old.get(name) != value
        ]
        self.captions_removed += len(lost)
        self.captions_added += len(gained)
        self.values_removed += len(dropped)
        self.values_set += len(given)
        if old_texts != new_texts and not (lost or gained):
            gained = ["captions reordered or repeated"]
        return lost + gained + dropped + given
