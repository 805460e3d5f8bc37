"""Derives a ``CellProgram`` from a torch cell, so that it runs on the kernels."""
