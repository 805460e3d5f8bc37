"""Reads NumPy's ``.npz`` archives, verifying every member's CRC."""

import io
from zipfile import ZipFile

import numpy as np

from psu_agents.core.saved_state import State


def read_arrays(contents: bytes) -> State:
    """Read whole members: ``numpy.load`` may stop at a corrupt shape, before the CRC check."""
    with ZipFile(io.BytesIO(contents)) as archive:
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
            for name in archive.namelist()
        }
