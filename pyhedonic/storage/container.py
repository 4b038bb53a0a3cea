"""The file itself: its groups, its format number and its checksum."""

import hashlib
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pyhedonic.arrays import Array, blocks
from pyhedonic.errors import InputError
from pyhedonic.files import FilePath, atomic
from pyhedonic.limits import require_plausible
from pyhedonic.storage.packing import pack, unpack

FORMAT = 4
_GROUP = "pyhedonic"
# HDF5 ignores what follows its own content, so the file ends in this and the SHA-256 of all that is before it.
_SEAL = b"pyhedonic sha256 "


def write(path: FilePath, tree: xr.DataTree, described: dict[str, Any]) -> None:
    arrays: list[Array] = []
    manifest = np.frombuffer(json.dumps(pack(described, arrays)).encode(), np.uint8)
    named = {"manifest": manifest} | {f"array_{k}": array for k, array in enumerate(arrays)}
    tree[_GROUP] = xr.Dataset({name: (f"{name}_dim", array) for name, array in named.items()})
    tree.attrs["pyhedonic_format"] = FORMAT
    # Built in memory: HDF5 does not recover from a write that fails part-way, as on a full disk.
    tree.to_netcdf(content := io.BytesIO(), engine="h5netcdf")
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.writelines([content.getbuffer(), _SEAL, hashlib.sha256(content.getbuffer()).hexdigest().encode()])


def _is_sealed(file: Path) -> bool:
    """Whether the file has a checksum, which must then be right. HDF5 is not safe from a damaged file."""
    size, digest = file.stat().st_size - len(_SEAL) - 64, hashlib.sha256()
    with file.open("rb") as stream:
        stream.seek(max(size, 0))
        if not (ending := stream.read()).startswith(_SEAL):
            return False
        stream.seek(0)
        for piece in blocks(size, 1):
            digest.update(stream.read(piece.stop - piece.start))
    if digest.hexdigest().encode() != ending[-64:]:
        raise ValueError("its checksum is wrong")
    return True


def read(file: Path) -> tuple[xr.DataTree, dict[str, Any], int]:
    """ArviZ's groups, the rest as `write` was given it, and the format."""
    sealed = _is_sealed(file)
    with xr.open_datatree(file, engine="h5netcdf", decode_times=False, phony_dims="sort") as opened:
        version = opened.attrs.get("pyhedonic_format")
        if not isinstance(version, int | np.integer):
            raise InputError(f"{file} is a netCDF file, but not a saved fit. Open it with xarray.")
        if version > FORMAT:
            raise InputError(f"{file} has format {version}, and this pyhedonic reads up to {FORMAT}. Upgrade it.")
        if version > 1 and not sealed:
            raise ValueError("its checksum is missing, as when another program has rewritten it")
        require_plausible(opened.nbytes, file.stat().st_size)
        tree = opened.load()
    group = tree[_GROUP]
    arrays = [group[f"array_{k}"].to_numpy() for k in range(len(group.data_vars) - 1)]
    saved = unpack(json.loads(group["manifest"].to_numpy().tobytes()), arrays)
    tree = tree.drop_nodes(_GROUP)
    tree.attrs = {}
    return tree, saved, int(version)
