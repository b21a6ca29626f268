"""Photos and text to features, by a model's name on the Hugging Face hub or its folder."""

from xmodal._captions.captions import read_captions
from xmodal.encoders._encoder import Encoder
from xmodal.encoders._folder import encode_folder
from xmodal.encoders._protocol import EncoderLike

__all__ = ["Encoder", "EncoderLike", "encode_folder", "read_captions"]
