"""The kernels of memory modules. Each module has a file of kernels, and one of their layout."""
