"""Layers for tensor and pipeline parallelism."""

from ..pipeline import (
    LayerDesc,
    LayerSpec,
    LocalSharedLayerDesc,
    NoPipelineParallel,
    PipelineLayer,
    PipelineParallel,
    ScheduleChunk,
    ScheduleNode,
    SharedLayerDesc,
    TensorParallel,
    WeightGradStore,
    build_spec_layer,
)
from ..tensor_parallel import (
    ColumnParallelLinear,
    ParallelCrossEntropy,
    RNGStatesTracker,
    RowParallelLinear,
    VocabParallelEmbedding,
    get_rng_state_tracker,
    model_parallel_random_seed,
)
