"""The mesh API under its older names."""

from oarlock.paddle.distributed.mesh import ProcessMesh, create_mesh, get_mesh, set_mesh, shard_op, shard_tensor

__all__ = ["ProcessMesh", "create_mesh", "get_mesh", "set_mesh", "shard_op", "shard_tensor"]
