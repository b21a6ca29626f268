"""The xmodal command, one file a subcommand.

So that --help is instant, nothing here imports NumPy or a model until a command runs.
"""

import click

from xmodal import __version__
from xmodal._cli import (
    audit,
    collection,
    compare,
    demo,
    embed,
    encode,
    evaluate,
    fit,
    layout,
    learn,
    search,
    serve,
)
from xmodal._cli.console import Group, examples


@click.group(
    "xmodal",
    cls=Group,
    commands=[
        *(demo.demo, fit.fit, evaluate.evaluate, search.search),
        *(embed.embed, audit.audit, compare.compare, encode.encode, layout.layout),
        *(
            collection.index,
            learn.learn,
            learn.judge,
            learn.suggest,
            collection.find,
            serve.serve,
            collection.export,
            collection.info,
            collection.duplicates,
        ),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples(
        "xmodal demo",
        "xmodal fit wikipedia --model mdll -o wiki.xmodal",
        "xmodal evaluate wiki.xmodal wikipedia",
        "xmodal search wiki.xmodal wikipedia --from text --to image",
        "xmodal index photos --captions captions.csv -o aerial",
    ),
)
@click.version_option(__version__, prog_name="xmodal")
def main() -> None:
    """Cross-modal retrieval: learn from paired features, then query one kind with the other."""
