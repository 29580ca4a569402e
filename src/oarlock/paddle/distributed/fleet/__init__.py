"""Paddle's high-level distributed API. The module's functions are the methods of its one `Fleet`."""

from . import auto, meta_parallel, utils
from .data_generator import DataGenerator, MultiSlotDataGenerator, MultiSlotStringDataGenerator
from .job import DistributedStrategy, Fleet, PaddleCloudRoleMaker, Role, UserDefinedRoleMaker, UtilBase, fleet
from .topology import CommunicateTopology, HybridCommunicateGroup

util = fleet.util
globals().update({name: getattr(fleet, name) for name in vars(Fleet) if not name.startswith("_")})
