"""Settings, presets and the registry of networks, and the architecture that they resolve to."""
