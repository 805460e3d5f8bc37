"""The torch definitions of memory modules. Each file has a function ``create_module``."""
