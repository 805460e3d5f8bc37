"""One package per benchmark. From the root of a clone: python -m benchmarks.NAME --help"""
