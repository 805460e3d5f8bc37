"""Everything that exists only to open files of earlier versions."""
