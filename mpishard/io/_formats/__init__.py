"""The file formats, each imported only when a file needs it."""
