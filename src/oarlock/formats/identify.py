"""Names the kinds of file that people mistake for a checkpoint."""

import re

_ARCHIVE = "Extract it, and load the checkpoint inside."
_KINDS = [
    (rb"\Z", "is empty. Whatever was writing or downloading it did not finish."),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the checkpoint itself. Run `git lfs pull`."),
    (
        rb"PK\x03\x04.*data\.pkl|\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
        "is a PyTorch checkpoint. Convert its tensors to NumPy arrays with PyTorch first.",
    ),
    (rb"\x93NUMPY|PK\x03\x04.*\.npy", "is a NumPy file. Read it with numpy.load."),
    (rb"PK\x03\x04", f"is a zip archive. {_ARCHIVE}"),
    (rb"\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd", f"is compressed. {_ARCHIVE}"),
    (rb"[\w.][^\x00]{0,99}\x00.*(?<=^.{257})ustar", f"is a tar archive. {_ARCHIVE}"),
    (rb"\x89HDF\r\n", "is an HDF5 file, such as Keras writes."),
    (rb"\x89PNG|\xff\xd8\xff", "is an image."),
    (rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|body|\?xml)", "is a web page, probably an error. Download it again."),
    (rb'\s*\{\s*"base_code"|\x0a.{1,5}\x08\x00\x10\xff{9}\x01', "is a model's program. Load it with paddle.jit.load."),
    (rb'\s*[\[{]\s*"', "is JSON text, not a checkpoint."),
    (rb"\x08[\x03-\x0f]\x12", "looks like an ONNX model, not a checkpoint."),
    (rb"\x00{64}", "is damaged: it starts with nothing but zeros. Restore it from another copy."),
]


def wrong_kind(head: bytes) -> str | None:
    """Describe a file from its first 512 bytes, to follow its name, if it is of a known other kind."""
    return next((text for pattern, text in _KINDS if re.match(pattern, head, re.DOTALL)), None)
