"""The archive that models, checkpoints and manifests share."""

from __future__ import annotations

import contextlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.errors import FormatError
from ooboost.files import replacing
from ooboost.resources import writing_to

Arrays = Mapping[str, NDArray[Any]]

_HEADER = "header.json"


def write_archive(
    target: Path, kind: str, version: int, header: Mapping[str, Any], arrays: Arrays
) -> None:
    """A ZIP file of JSON and .npy members. It has no dates, so equal content is equal bytes."""
    text = json.dumps({"format": f"ooboost {kind}", "version": version, **header}, allow_nan=False)
    with replacing(target) as draft, writing_to(target), zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def is_archive(path: Path, kind: str) -> bool:
    """Goes by how the header starts, so that a damaged archive still counts as ours."""
    with writing_to(path), path.open("rb") as file:
        start = file.read(100)
    return start.startswith(b"PK") and f'{_HEADER}{{"format": "ooboost {kind}"'.encode() in start


@contextlib.contextmanager
def reading_archive(
    path: Path, kind: str, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, NDArray[Any]]]]:
    """Yields the header and the arrays. Errors from making sense of them become FormatError."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise FormatError(f"Cannot open the {kind} {path}: {error.strerror}.") from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            header = json.loads(archive.read(_HEADER))
            if header["format"] != f"ooboost {kind}":
                raise ValueError(f"it is an {header['format']}")
            if header["version"] > version:
                raise FormatError(
                    f"{path} has format version {header['version']}, and this release reads up to "
                    f"{version}. Upgrade ooboost."
                )
            arrays = {}
            for name in archive.namelist():
                if name.endswith(".npy"):
                    with archive.open(name) as member:
                        arrays[name[:-4]] = np.lib.format.read_array(member, allow_pickle=False)
                        member.read()  # The checksum is compared at the member's end.
        yield header, arrays
    except FormatError:
        raise
    # ZIP, JSON and NumPy between them raise nearly every kind of error for bad bytes.
    except Exception as error:
        is_foreign = kind == "model" and isinstance(error, zipfile.BadZipFile)
        advice = " A model of XGBoost or LightGBM must be imported first." * is_foreign
        raise FormatError(
            f"{path} is damaged, or is not an ooboost {kind} ({error}).{advice}"
        ) from None
