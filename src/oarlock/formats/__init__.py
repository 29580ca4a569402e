"""Files on disk, as NumPy data. Nothing here knows of tensors."""
