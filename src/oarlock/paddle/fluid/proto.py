"""The one message of Paddle's schema that clients read by themselves: the header of a saved tensor."""

from __future__ import annotations

from oarlock.formats import protobuf


class VarType:
    """The home of `TensorDesc`."""

    class TensorDesc:
        """The number of a tensor's `data_type`, and its `dims`."""

        def ParseFromString(self, serialized: bytes) -> None:
            """Fill the fields from the bytes of a header."""
            message = protobuf.parse(serialized)
            [self.data_type], self.dims = message.numbers(1), message.numbers(2)
