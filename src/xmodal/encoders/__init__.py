"""Photos and text to features, by a model's name on the Hugging Face hub or its folder."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xmodal.encoders._encoder import Encoder
from xmodal.encoders._protocol import EncoderLike

if TYPE_CHECKING:
    from xmodal._captions.captions import read_captions
    from xmodal.encoders._folder import encode_folder

__all__ = ["Encoder", "EncoderLike", "encode_folder", "read_captions"]

# These are imported on first use, as a query needs no reader of files.
_HOMES = {"encode_folder": "xmodal.encoders._folder", "read_captions": "xmodal._captions.captions"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
