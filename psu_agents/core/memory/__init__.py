"""Memory modules as data. ``protocol.py`` defines one, and ``registry.py`` lists them."""
