"""xmodal encode."""

import time
from pathlib import Path
from typing import Any

import click

from xmodal._cli import options, photo_options, scheduler
from xmodal._cli.console import examples, note, notes, show, show_json, warn
from xmodal._cli.outputs import check_outputs


@click.command(
    epilog=examples(
        "xmodal encode photos --captions captions.csv -o features.npz",
        "xmodal encode photos --captions tags.txt --device cuda -o tags.npz",
        'xmodal encode "cc3m/*.tar" --scheduler tcp://host:8786 -o features',
    )
)
@click.argument("typed", metavar="PHOTOS...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT_OR_FOLDER,
    required=True,
    help="One .npz file, or a folder for shards (a name with no suffix).",
)
@photo_options.captions
@click.option(
    "--shard-size",
    type=options.COUNT,
    default=1000,
    metavar="N",
    help="The photos of a folder go into shards of about this many (1000). A tar is one shard.",
)
@click.option("--allow-damaged", is_flag=True, help="Use what can be read of a damaged tar.")
@click.option("--prune", is_flag=True, help="Drop the features of inputs that are no longer given.")
@photo_options.encoder
@options.common
@scheduler.option
def encode(
    typed: tuple[str, ...],
    output: Path,
    as_json: bool,
    threads: int | None,
    client: Any,
    **given: Any,
) -> None:
    """Turn photos and captions into feature files.

    A pretrained encoder computes the features. The output is DATA for 'fit', 'evaluate' and
    'compare', and keeps the captions' split and label columns. To apply a saved model, use 'embed'.

    PHOTOS is a folder of photos, or tar files as img2dataset writes them: their names, a pattern or
    their folder. In a tar, KEY.txt has the captions of KEY.jpg, and KEY.json may have a "caption",
    "label" and "split". --caption-column names another field of the JSON.

    For a large input, write a folder of shards. After an interruption or a change to the input, run
    the command again: it encodes only the shards that are missing or have changed.
    """
    from xmodal.encoders._inputs import expanded, tar_inputs
    from xmodal.encoders._tars import TarOptions

    keywords, start = photo_options.caption_keywords(given), time.perf_counter()
    paths = expanded(typed)
    reading = TarOptions(keywords["caption_column"], given["encoding"], given["allow_damaged"])
    tars = tar_inputs(paths, reading)
    if tars and (given["captions"] or given["image_column"] or keywords["splits"]):
        raise click.UsageError(
            "Tar files hold their own captions: drop --captions, --image-column and --split-list."
        )
    # On a cluster, each of a worker's threads takes a shard of its own.
    encoder = photo_options.new_encoder(given, threads or (None if client is None else 1))
    if _is_folder(output):
        counts = _to_shards(paths[0], tars, output, encoder, keywords, given, client)
    elif tars or client is not None:
        what = "Tar files need" if tars else "--scheduler needs"
        raise ValueError(f"{what} a folder for shards as the output, as in -o features.")
    else:
        counts = _to_file(paths[0], output, encoder, keywords, given["captions"])

    seconds = time.perf_counter() - start
    if not counts["n_captions"]:
        note("There are no captions, so no model can be fitted on these features. See --captions.")
    if as_json:
        show_json(counts | {"encoder": encoder.identity, "seconds": seconds, "output": str(output)})
    else:
        show(_summary(counts, seconds, output))


def _summary(counts: dict[str, int], seconds: float, output: Path) -> str:
    items = " and ".join(_count(counts[f"n_{what}s"], what) for what in ("photo", "caption"))
    if not (n_kept := counts.get("n_shards_kept")):
        return f"Encoded {items} in {seconds:.0f} s. Saved to {output}."
    new = _count(counts["n_shards"] - n_kept, "shard")
    return (
        f"Encoded {new} in {seconds:.0f} s, and kept {n_kept:,} from an earlier run. "
        f"{output} has {items}."
    )


def _count(number: int, what: str) -> str:
    return f"{number:,} {what}{'s' * (number != 1)}"


def _is_folder(output: Path) -> bool:
    if output.is_dir():
        return True
    if output.suffix.lower() not in (".npz", ""):
        raise ValueError(
            f"Features are written as .npz, or to a folder. So {output} should end in .npz, or "
            "have no suffix."
        )
    return not (output.suffix or output.exists())


def _to_file(
    photos: Path, output: Path, encoder: Any, keywords: dict[str, Any], source: Path | None
) -> dict[str, int]:
    import numpy as np

    from xmodal import encoders
    from xmodal._core.files import atomic_write

    check_outputs([output], [source, *map(Path, keywords["splits"].values())])
    captions = encoders.read_captions(source, photos, **keywords)
    for line in captions.notes:
        note(line)
    note(f"Encoding with {encoder}")
    features: dict[str, Any] = encoders.encode_folder(photos, captions, encoder)
    with atomic_write(output) as file:
        np.savez(file, **features)
    return {"n_photos": len(features["image"]), "n_captions": len(features.get("text", ()))}


def _to_shards(
    photos: Path,
    tars: list[Any],
    output: Path,
    encoder: Any,
    keywords: dict[str, Any],
    given: dict[str, Any],
    client: Any,
) -> dict[str, int]:
    from xmodal._core.work import Work
    from xmodal.encoders._sharded import encode_inputs, opened_job

    inputs = tars or _folder_inputs(photos, keywords, given)
    models = [Path(model["name"]) for model in encoder.identity.values()]
    ends = [tar.path for tar in tars[:1] + tars[-1:]] or [photos]
    for path in dict.fromkeys([*ends, *filter(Path.is_absolute, models)]):
        scheduler.require_visible(client, path)
    encoder.verbose, work = False, Work(verbose=notes().verbose)  # progress is shown by shard
    with opened_job(output, encoder) as (job, manifest):
        scheduler.require_shared(client, output)
        note(f"Encoding {_count(len(inputs), 'shard')} with {encoder}")
        how = {"prune": given["prune"], "distributed": client is not None}
        shards, n_kept = encode_inputs(job, manifest, inputs, work, **how)

    names = ("n_photos", "n_captions", "n_captioned", "n_skipped", "n_cut")
    counts = {name: sum(getattr(shard, name) for shard in shards) for name in names}
    if counts["n_skipped"]:
        note(f"Pictures that were skipped: {counts['n_skipped']:,}.")
    if tars and 0 < counts["n_captioned"] < counts["n_photos"]:
        note(f"Photos with no caption: {counts['n_photos'] - counts['n_captioned']:,}.")
    if counts["n_cut"]:
        note(f"Captions that were cut to the encoder's length: {counts['n_cut']:,}.")
    return counts | {"n_shards": len(shards), "n_shards_kept": n_kept}


def _folder_inputs(photos: Path, keywords: dict[str, Any], given: dict[str, Any]) -> list[Any]:
    from xmodal._captions.captions import read_captions, skip_notes
    from xmodal.encoders._folder import checked_listing
    from xmodal.encoders._inputs import folder_inputs

    listing = checked_listing(photos)
    captions = read_captions(given["captions"], photos, **keywords, _photos=listing.pictures)
    for line in captions.notes:
        note(line)
    for line in skip_notes(listing.unsupported):
        warn(line)
    return folder_inputs(photos, listing.pictures, captions, given["shard_size"])
