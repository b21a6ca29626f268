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

_JOBS = {
    "Try it": [demo.demo],
    "Search a folder of photos, kept as a collection": [
        *(collection.index, collection.find, serve.serve, learn.learn, learn.judge),
        *(learn.suggest, collection.info, collection.duplicates, collection.export),
    ],
    "Train and use a model on feature files": [
        *(encode.encode, fit.fit, evaluate.evaluate, search.search, embed.embed),
        *(compare.compare, audit.audit, layout.layout),
    ],
}
_ALIKE = """\b
Commands that sound alike:
  fit     trains a new model on feature files, and saves it as a file.
  learn   improves the search of a collection, and keeps the model inside it.

\b
  search  ranks rows of feature files, with a model that fit saved.
  find    ranks a collection's photos, for words or a photo that you give.

\b
  encode  turns photos and text into features, with a pretrained encoder.
  embed   turns features into embeddings, with a model that fit saved.
"""
_EXAMPLES = examples(
    "xmodal demo",
    "xmodal index photos --captions captions.csv -o aerial",
    'xmodal find aerial "boats in a harbour"',
    "xmodal fit wikipedia --model mdll -o wiki.xmodal",
    "xmodal evaluate wiki.xmodal wikipedia",
)


@click.group(
    "xmodal",
    cls=Group,
    jobs=_JOBS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=f"{_ALIKE}\n{_EXAMPLES}",
)
@click.version_option(__version__, prog_name="xmodal")
def main() -> None:
    """Search one kind of data with another, such as photos with words.

    'xmodal COMMAND --help' explains a command and its options.
    """
