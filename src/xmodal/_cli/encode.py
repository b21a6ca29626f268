"""xmodal encode."""

import time
from pathlib import Path
from typing import Any

import click

from xmodal._cli import options, photo_options
from xmodal._cli.console import examples, note, show, show_json
from xmodal._cli.outputs import check_outputs


@click.command(
    epilog=examples(
        "xmodal encode photos --captions captions.csv -o features.npz",
        "xmodal encode photos --captions tags.txt --device cuda -o features.npz",
    )
)
@photo_options.photos
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The .npz file to write.")
@photo_options.captions
@photo_options.encoder
@options.common
def encode(photos: Path, output: Path, as_json: bool, threads: int | None, **given: Any) -> None:
    """Turn photos and captions into feature files.

    A pretrained encoder computes the features. The output is DATA for 'fit', 'evaluate' and
    'compare', and keeps the captions' split and label columns. To apply a saved model, use 'embed'.
    """
    import numpy as np

    from xmodal import encoders
    from xmodal._core.files import atomic_write

    if output.suffix.lower() not in (".npz", ""):
        raise ValueError(f"The features are written as .npz, so {output} should end in that.")
    keywords = photo_options.caption_keywords(given)
    lists = [Path(file) for file in keywords["splits"].values()]
    check_outputs([output], [given["captions"], *lists])
    encoder = photo_options.new_encoder(given, threads)
    captions = encoders.read_captions(given["captions"], photos, **keywords)
    for line in captions.notes:
        note(line)

    note(f"Encoding with {encoder}")
    start = time.perf_counter()
    features: dict[str, Any] = encoders.encode_folder(photos, captions, encoder)
    with atomic_write(output) as file:
        np.savez(file, **features)
    n_photos, n_captions = len(features["image"]), len(features.get("text", ()))
    seconds = time.perf_counter() - start
    if not n_captions:
        note("There are no captions, so no model can be fitted on this file. See --captions.")
    if as_json:
        counts = {"n_photos": n_photos, "n_captions": n_captions}
        show_json(counts | {"encoder": encoder.identity, "seconds": seconds, "output": str(output)})
    else:
        show(
            f"Encoded {n_photos:,} photo{'s' * (n_photos != 1)} and {n_captions:,} "
            f"caption{'s' * (n_captions != 1)} in {seconds:.0f} s. Saved to {output}."
        )
