"""The built-in worlds: each module has a table, its questions and its rendering."""
