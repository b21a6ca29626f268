import io
import json
import pickle
import sys
import tracemalloc
import zipfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xmodal as xm
from tests.storage.write_format1 import FOLDER
from tests.storage.zoo import CASES, VIEWS, fitted, outputs

FUZZED = (
    *("MDLL", "MDLL-partial", "MPDL", "MPDL-published", "SemanticMatching-MDLL", "KernelMap"),
    *("ViewPipeline-Pipeline", "ViewPipeline-SparseRandomProjection", "CVH", "JDL", "SCDL"),
    *("Index-cosine", "Index-hamming", "Index-euclidean"),
)


@cache
def saved(case="MDLL"):
    with TemporaryDirectory() as folder:
        xm.save(fitted(case), Path(folder, "model"))
        return Path(folder, "model").read_bytes()


def unpacked(case="MDLL"):
    with zipfile.ZipFile(io.BytesIO(saved(case))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("manifest.json")), members


def packed(manifest, members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        text = manifest if isinstance(manifest, bytes) else json.dumps(manifest)
        for name, data in {"manifest.json": text, **members}.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def load(data):
    with TemporaryDirectory() as folder:
        Path(folder, "odd.xmodal").write_bytes(data)
        return xm.load(Path(folder, "odd.xmodal"))


def assert_refused(data, reason):
    with pytest.raises(ValueError, match=rf"odd\.xmodal cannot be read.*{reason}"):
        load(data)


class Touch:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickles_are_refused_and_never_run(tmp_path):
    trap = Touch(tmp_path / "ran")
    objects = npy(np.array([trap], object))
    manifest, members = unpacked()
    archive = io.BytesIO()
    np.savez(archive, model=np.array([trap], object))
    assert_refused(pickle.dumps(trap), "pickle")
    assert_refused(objects, "another kind of file")
    assert_refused(archive.getvalue(), "no manifest")
    assert_refused(packed(manifest, dict.fromkeys(members, objects)), "holds object")
    assert not trap.path.exists()


@pytest.mark.parametrize("name", ["this.s", "this", "xmodal.MDLL", "load", "FunctionTransformer"])
def test_a_file_cannot_name_code(name):
    manifest, members = unpacked()
    manifest["content"]["model"]["class"] = name
    assert_refused(packed(manifest, members), "does not know")
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("part", "key"), [("state", "transform"), ("state", "__class__"), ("params", "memory")]
)
def test_a_file_sets_only_parameters_and_fitted_attributes(part, key):
    manifest, members = unpacked()
    manifest["content"]["model"][part][key] = "x"
    assert_refused(packed(manifest, members), key)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"format_version": 2, "content": "unheard of"}, "version 2, newer.*Upgrade"),
        ({"format_version": "1"}, "not a format version"),
        ({"format": "xmodal checkpoint"}, "checkpoint"),
    ],
)
def test_other_formats_are_refused(change, reason):
    manifest, members = unpacked()
    assert_refused(packed(manifest | change, members), reason)


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("Index")])
def test_a_file_that_lacks_a_field_is_refused_by_its_name(case):
    with zipfile.ZipFile(FOLDER / f"{case}.xmodal") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("manifest.json"))
    state = manifest["content"]["model"]["state"]
    optional = {"_source_", "note_", "_batches_", *["weights_"] * ("_batches_" in state)}
    optional |= {"_rotation_", "n_incomplete_", "tie_"}  # older files lack these
    if case.startswith("BinaryCodes"):  # one is its model's, and the trial rows check the other
        optional |= {"n_unlabelled_", "n_components_"}
    for name in set(state) - optional:
        state["renamed_"] = state.pop(name)
        assert_refused(packed(manifest, members), f"lacks '{name}'")
        state[name] = state.pop("renamed_")


def test_fields_are_required_inside_a_pipeline_and_on_saving(tmp_path):
    manifest, members = unpacked("ViewPipeline-KernelMap")
    del manifest["content"]["model"]["state"]["model_"]["state"]["correlations_"]
    assert_refused(packed(manifest, members), "CCA lacks 'correlations_'")
    del (model := load(saved())).classes_
    with pytest.raises(ValueError, match="MDLL lacks 'classes_'"):
        xm.save(model, tmp_path / "model")


def test_declared_sizes_are_refused_before_anything_is_allocated():
    manifest, members = unpacked()
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**5, 10**5)}
    )
    huge = packed(manifest, dict.fromkeys(members, header.getvalue()))
    bomb = packed(
        manifest, members | {"arrays/0.npy": npy(np.zeros(3 << 20))}, zipfile.ZIP_DEFLATED
    )
    manifest["content"]["model"]["state"]["n_features_"]["items"][0] = 10**10
    wide = packed(manifest, members)
    tracemalloc.start()
    try:
        assert_refused(huge, r"declares an array of shape \(100000, 100000\)")
        assert_refused(bomb, "too large for a file of")
        assert_refused(wide, "do not fit together")
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_a_file_zipped_again_opens_only_with_deflate():
    assert load(packed(*unpacked(), zipfile.ZIP_DEFLATED)).view_names_ == VIEWS.names
    assert_refused(packed(*unpacked(), zipfile.ZIP_BZIP2), "other than deflate")


def test_truncated_damaged_and_missing_files(tmp_path):
    data = saved()
    assert_refused(b"", "empty")
    for end in range(2, len(data), 97):
        assert_refused(data[:end], "truncated")
    weights = fitted("MDLL").weights_[0].tobytes()
    assert_refused(data.replace(weights, weights[::-1]), "CRC")
    assert_refused(packed(b"[" * 100_000, {}), "damaged")
    with pytest.raises(FileNotFoundError, match="absent"):
        xm.load(tmp_path / "absent")


def test_parts_that_do_not_fit_together():
    manifest, members = unpacked()
    weights = manifest["content"]["model"]["state"]["weights_"]
    name = weights[0]["file"]
    assert_refused(packed(manifest, members | {name: npy(np.ones(2))}), "shape in the manifest")
    nan = npy(np.full(weights[0]["shape"], np.nan))
    assert_refused(packed(manifest, members | {name: nan}), "no finite embedding")
    weights.reverse()
    assert_refused(packed(manifest, members), "do not fit together")


def test_a_small_file_cannot_ask_for_much_work():
    manifest, members = unpacked("Index-cosine")
    manifest["content"]["widths"] = [manifest["content"]["model"]] * 1000
    assert_refused(packed(manifest, members), "used twice")
    manifest, members = unpacked("ViewPipeline-AdditiveChi2Sampler")
    sampler = manifest["content"]["model"]["state"]["transformers_"]["image"]
    sampler["params"] = {"sample_steps": 10**9, "sample_interval": 0.5}
    assert_refused(packed(manifest, members), "sample_steps")


def places(node):
    """Every (container, key) of some JSON."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def result_or_clear_error(data):
    try:
        model = load(data)
    except ValueError as error:
        assert "odd.xmodal cannot be read as an xmodal model: " in str(error)
        return None
    return model


@settings(max_examples=200)
@given(st.sampled_from(FUZZED), st.randoms(use_true_random=True))
def test_changed_bytes_give_the_same_model_or_a_clear_error(case, random):
    data = bytearray(saved(case))
    for _ in range(random.randint(1, 3)):
        # Most of a ZIP file's structure is at its end.
        start = random.randrange(random.choice([0, max(len(data) - 400, 0)]), len(data))
        size = random.randint(1, 4)
        data[start : start + size] = random.randbytes(random.choice([size, size, size, 0]))
    if (model := result_or_clear_error(bytes(data))) is not None:
        np.testing.assert_equal(outputs(model, VIEWS), outputs(fitted(case), VIEWS))


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(st.sampled_from(FUZZED), st.randoms(use_true_random=True))
def test_changed_entries_give_a_working_model_or_a_clear_error(case, random):
    manifest, members = unpacked(case)
    spots = list(places(manifest["content"]["model"]))
    parent, key = random.choice(spots)
    donor, donor_key = random.choice(spots)
    arrays = [node for node, key in spots if key == "file"]
    match random.randrange(4):
        case 0:
            del parent[key]
        case 1:
            parent[key] = json.loads(json.dumps(donor[donor_key]))
        case 2:
            parent[key] = random.choice([None, True, -1, 0, 1, 2**70, 0.5, "", "x", [], {}, [[]]])
        case 3:
            entry = random.choice(arrays)
            old = np.load(io.BytesIO(members[entry["file"]]))
            new = random.choice(
                [old.T, old[:0], old[1:], old[..., 1:], old[None], old[::-1], old.astype("U3")]
            )
            members[entry["file"]] = npy(new)
            entry.update(shape=list(new.shape), dtype=new.dtype.str[1:])
    if (model := result_or_clear_error(packed(manifest, members))) is None:
        return
    try:
        results = outputs(model, VIEWS)
    except ValueError as error:  # a valid model of other data
        assert any(word in str(error) for word in ("view", "features", "columns", "empty"))
    else:
        assert all(len(result) == len(VIEWS) for result in results)
