"""Other inputs of `xmodal search`: new queries, and a folder that holds only images."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import xmodal as xm
from xmodal._models.source import checked_view

if TYPE_CHECKING:
    from xmodal._models.base import Model


def files_in(path: Path) -> list[Path]:
    """The image, or the images of a folder that holds nothing else. Otherwise none."""
    from xmodal.datasets._formats.images import image_files

    return image_files(path) if path.exists() else []


def lone_gallery(path: Path, files: list[Path], model: "Model", view: str) -> Any:
    """A data set whose one view is these images."""
    return xm.datasets.Dataset(path, _images(files, model, view, None))


def new_queries(path: Path, encoding: str | None, model: "Model", view: str, dataset: Any) -> Any:
    """The part that holds a matrix or images, which must be as large as the data set's."""
    from xmodal.datasets._load import read_matrix

    if files := files_in(path):
        known, widths = (
            dataset.train.images,
            dict(zip(model.view_names_, model.n_features_, strict=True)),
        )
        alike = [view] if view in known else [v for v in known if widths[v] == widths[view]]
        return _images(files, model, view, Path(known[alike[0]][0]) if alike else None)
    matrix, ids, columns = read_matrix(path, encoding=encoding)
    checked_view(model, matrix, model.view_names_.index(view), columns)
    return xm.datasets.Part(xm.Views({view: matrix}), ids=None if ids is None else ids[:])


def _images(files: list[Path], model: "Model", view: str, like: Path | None) -> Any:
    """Read images as rows. Their shape must equal that of `like`, so a rotated one is refused."""
    import numpy as np

    from xmodal.datasets._formats.images import read_pixels

    pixels = read_pixels([like, *files])[1:] if like else read_pixels(files)
    if pixels[0].size != (width := model.n_features_[model.view_names_.index(view)]):
        raise ValueError(
            f"{files[0]} has {pixels.shape[2]} × {pixels.shape[1]} pixels, but the model's view "
            f"{view!r} has {width:,} features. Images are read as grey pixels, and never scaled."
        )
    return xm.datasets.Part(
        xm.Views({view: pixels.reshape(len(files), -1)}),
        ids=np.array([file.stem for file in files]),
        images={view: np.array([str(file) for file in files])},
    )
