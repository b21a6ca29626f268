"""What the name of a variable, file or column says about it."""

import re
from functools import lru_cache
from pathlib import Path

from xmodal._tables.names import part_named
from xmodal._tables.text import bare_name
from xmodal.datasets._request import ReadRequest

#: "either" is labels in some files and features in others.
_ROLE_WORDS = {
    "image": "i im img imgs image images",
    "text": "t txt txts text texts",
    "first": "x",
    "either": "y target targets",
    "labels": "l lab labs label labels gt gnd groundtruth truth truelabel truelabels truelabs "
    "class classes classid category categories concept concepts digit",
    "ids": "id ids uid key name names file files filename filenames path paths url",
    "split": "is mask split subset partition set",
    "rows": "index indexes indices idx ind inds",
    "owner": "owner owners",
}
_ROLE = {word: role for role, words in _ROLE_WORDS.items() for word in words.split()}

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LONG = "training|train|testing|test|query|database"
#: Names with no break between their words: Xtr, yall, trainlabels.
_RUN_TOGETHER = re.compile(
    rf"(?P<a>[xyitl])(?P<A>tr|te|db|all)|(?P<b>.+?)(?P<B>{_LONG})|(?P<C>{_LONG})(?P<c>.+)", re.I
)
#: Words that tell the two sides of a link apart, anywhere in a name.
_SIDES = {
    "image": {*_ROLE_WORDS["image"].split()[1:], "photo", "photos", "picture", "imgid", "imageid"},
    "text": {*_ROLE_WORDS["text"].split()[1:], "caption", "captions", "cap", "caps", "sentences"},
}
SEPARATORS = "_-. "
USUAL_CAPTIONS = 5
_COLUMN_ROLES = {"ids": "ids", "rows": "ids", "split": "split", "owner": "owner"}
_COLUMN_ROLES |= dict.fromkeys(("labels", "label names", "either"), "labels")
_ID_HEADING = re.compile(r"|#|no\.|row|Unnamed: \d+|(img|image|photo|item|doc|text|pair)id", re.I)


@lru_cache(1 << 12)
def split_name(name: str) -> tuple[str, str | None]:
    """The stem and the part: "I_tr" gives ("I", "train"), and "test/x" ("x", "test")."""
    steps = [_split_step(step) for step in name.split("/")]
    parts = [part for _, part in steps if part]
    return "/".join(stem for stem, _ in steps if stem), parts[-1] if parts else None


def _split_step(step: str) -> tuple[str, str | None]:
    words = list(_WORD.finditer(step))
    for word in reversed(words):
        if part := part_named(word[0]):
            before, after = step[: word.start()].rstrip(SEPARATORS), step[word.end() :]
            return (before + after).strip(SEPARATORS), part
    for word in words:
        if found := _RUN_TOGETHER.fullmatch(word[0]):
            stem = found["a"] or found["b"] or found["c"]
            if stem.lower() in _ROLE or stem.lower() in ("data", "fea", "features"):
                rest = step[: word.start()] + stem + step[word.end() :]
                return rest, part_named(found["A"] or found["B"] or found["C"])
    return step, None


def role_named(stem: str) -> str | None:
    """The role that a stem suggests: a key of `_ROLE_WORDS`, "label names" or "view names"."""
    last = stem.rpartition("/")[2]
    if last.lower() in _ROLE:
        return _ROLE[last.lower()]
    words = [word.lower() for word in _WORD.findall(last)]
    roles = [_ROLE.get(word) if len(word) > 1 else None for word in words]
    if len(words) < 2:
        return None
    if words[-1] in ("name", "names", "meaning", "list"):
        if "labels" in roles:
            return "label names"
        if words[0] in ("view", "views"):
            return "view names"
    if last[-1].isdigit():
        return None
    if roles[-1] == "labels" or (roles[-2] == "labels" and roles[-1] in ("ids", "rows")):
        return "labels"
    if words[0] in ("label", "labels") and words[-1] in ("matrix", "onehot", "hot"):
        return "labels"
    return roles[-1] if roles[-1] in ("ids", "rows") else None


def role_of(name: str) -> str | None:
    """The role that a name suggests, ignoring a part such as "train" in it."""
    return role_named(split_name(name)[0])


def side_of(name: str) -> str | None:
    """The side, "image" or "text", if a name such as photo_id or caption_features suggests one."""
    words = {word.lower() for word in _WORD.findall(name)}
    named = role_of(name)
    return next((side for side, own in _SIDES.items() if words & own or named == side), None)


def column_role(name: str) -> str | None:
    """The role that a heading suggests: "ids", "labels", "split", "owner" or None."""
    if _ID_HEADING.fullmatch(name):
        return "ids"
    return None if name[-1].isdigit() else _COLUMN_ROLES.get(role_of(name) or "")


def holds_labels(path: Path, request: ReadRequest) -> bool:
    """Whether a file is named as the labels, by its own name or by labels=."""
    asked = {path.name, path.as_posix(), bare_name(path)} & set(request.atoms("labels"))
    return bool(asked) or role_of(bare_name(path)) in ("labels", "either")
