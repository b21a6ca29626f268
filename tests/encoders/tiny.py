"""Pictures that the tests draw, and encoders with a few random weights, saved in folders."""

import json
import string

from PIL import Image, ImageDraw

SIZE = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VISION = SIZE | {"image_size": 32, "patch_size": 16}
LETTERS = string.ascii_letters + string.digits
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{c}" for c in LETTERS)]
#: The tokens that they take: one a letter, and one at each end.
LENGTH = 64


def drawn(colour, shape="circle", size=(96, 64), background="white"):
    image = Image.new("RGB", size, background)
    circle = (size[0] * 0.4, size[1] / 2, min(size) * 0.4)
    sides = {"circle": 60, "square": 4, "triangle": 3}[shape]
    ImageDraw.Draw(image).regular_polygon(circle, sides, fill=colour)
    return image


TEXTS = ["a dog", "two boats in a harbour at night", "a red bus"]
PICTURES = [drawn("red"), drawn("blue", "square"), drawn("green", "triangle", (50, 90))]


def unit(tensor):
    return (tensor / tensor.norm(dim=1, keepdim=True)).detach().numpy()


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def joint(folder, seed=0, family="Siglip", dtype="float32", max_shard_size="1GB", **changes):
    """A SigLIP, a SigLIP 2 of free proportions, or a CLIP: photos and text in one space."""
    import torch
    import transformers as tf

    size = SIZE | {"num_hidden_layers": 2, "intermediate_size": 48} | changes
    text = size | {"vocab_size": len(VOCABULARY), "max_position_embeddings": LENGTH}
    text |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    grid = {"num_patches": 16} if family == "Siglip2" else {"image_size": 32}
    vision = size | grid | {"patch_size": 16}
    config = getattr(tf, f"{family}Config")(text_config=text, vision_config=vision)
    torch.manual_seed(seed)
    model = getattr(tf, f"{family}Model")(config).requires_grad_(False)
    for weight in model.parameters():  # new biases are 0 and scales 1, which would hide their loss
        weight += 0.1 * torch.randn_like(weight) * (weight.ndim == 1)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=max_shard_size)
    _tokenizer(folder)
    sizes = {
        "Siglip": {"size": {"height": 32, "width": 32}},
        "Siglip2": {"max_num_patches": 14},
        "CLIP": {"size": 35, "crop_size": 32},
    }
    _processor(folder, family, **sizes[family])
    return folder


def vision(folder, seed=0, model="Dinov2Model", **sizes):
    """Photos alone, scaled by their short side and cropped."""
    import transformers as tf

    _save(folder, getattr(tf, model), getattr(tf, model).config_class(**VISION | sizes), seed)
    _processor(folder, "Bit", size={"shortest_edge": 36}, crop_size={"height": 32, "width": 32})
    return folder


def sentence(folder, seed=0, pooling="mean_tokens"):
    """Text alone, laid out as sentence-transformers saves it, and narrower than the others."""
    import transformers as tf

    size = SIZE | {"hidden_size": 24, "max_position_embeddings": LENGTH}
    _save(folder, tf.BertModel, tf.BertConfig(vocab_size=len(VOCABULARY), **size), seed)
    _tokenizer(folder)
    modules = [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    return folder


def _save(folder, model, config, seed):
    import torch

    torch.manual_seed(seed)
    model(config).save_pretrained(folder)


def _tokenizer(folder):
    from transformers import BertTokenizer

    vocabulary = {token: number for number, token in enumerate(VOCABULARY)}
    BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)


def _processor(folder, family, **sizes):
    config = {"image_processor_type": f"{family}ImageProcessor", **sizes}
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
