"""Paddle's deep module paths, such as `paddle.nn.layer.conv`, served from a table instead of a tree of empty files."""

import importlib
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_ROOT = __name__.rpartition(".")[0]

# Each row: a parent, the modules that Paddle has under it, and where their names are here ("." is `paddle` itself).
_TABLE = [
    ("", "paddle functional", "."),
    ("", "random", ". framework"),
    ("", "core", "base.core"),
    ("", "common_ops_import", "base.checks framework base static fluid.layer_helper"),
    ("", "cuda", "device.cuda"),
    ("amp", "auto_cast grad_scaler", "amp"),
    ("autograd", "autograd backward_mode py_layer saved_tensors_hooks", "autograd"),
    ("base", "backward compiler data_feeder executor framework param_attr reader", "base static framework"),
    ("base", "libpaddle", "base.core"),
    ("base", "unique_name", "utils.unique_name"),
    ("base.dygraph", "base", "base.dygraph"),
    ("device", "framework", "base.framework static"),
    ("distributed", "parallel", "distributed distributed.groups distributed.replicas"),
    ("distributed", "communication", "distributed"),
    ("distributed.parallel", "parallel_helper", "distributed.groups"),
    ("distributed", "collective", "distributed distributed.groups distributed.fleet.tensor_parallel"),
    ("distributed.auto_parallel", "api interface process_mesh", "distributed.mesh"),
    ("distributed.communication", "batch_isend_irecv group reduce", "distributed.collectives distributed.groups"),
    ("distributed.communication", "stream", "distributed.stream"),
    ("distributed.flex_checkpoint.dcp", "load_state_dict save_state_dict sharded_weight", "distributed.checkpoints"),
    ("distributed.fleet", "model", "distributed.fleet.meta_parallel distributed.fleet"),
    ("distributed.fleet.recompute", "recompute", "distributed.fleet.recompute"),
    ("distributed.fleet.base", "distributed_strategy role_maker", "distributed.fleet"),
    ("distributed.fleet.base", "topology", "distributed.fleet.topology"),
    ("distributed.fleet.layers", "mpu", "distributed.fleet.tensor_parallel"),
    ("distributed.fleet.layers.mpu", "mp_layers mp_ops random", "distributed.fleet.tensor_parallel"),
    ("distributed.fleet.meta_optimizers", "dygraph_optimizer", "distributed.fleet.wrappers"),
    (
        "distributed.fleet.meta_optimizers.dygraph_optimizer",
        "dygraph_sharding_optimizer hybrid_parallel_optimizer",
        "distributed.fleet.wrappers",
    ),
    (
        "distributed.fleet.meta_parallel",
        "parallel_layers pipeline_parallel zero_bubble_utils",
        "distributed.fleet.meta_parallel",
    ),
    ("distributed.fleet.meta_parallel.parallel_layers", "pp_layers random", "distributed.fleet.meta_parallel"),
    (
        "distributed.fleet.meta_parallel.sharding",
        "group_sharded_optimizer_stage2 group_sharded_utils",
        "distributed.fleet.wrappers",
    ),
    ("distributed.fleet.utils", "hybrid_parallel_util", "distributed.replicas distributed.fleet.wrappers"),
    ("distributed.fleet.utils", "mix_precision_utils", "distributed.fleet.wrappers"),
    ("distributed.fleet.utils", "sequence_parallel_utils", "distributed.fleet.tensor_parallel"),
    ("utils", "profiler", "fluid.profiler profiler"),
    ("utils", "layers_utils", "utils.structures"),
    ("text", "viterbi_decode", "text"),
    ("utils.cpp_extension", "cpp_extension extension_utils", "utils.cpp_extension"),
    ("distribution", "bernoulli beta binomial categorical cauchy chi2 continuous_bernoulli dirichlet", "distribution"),
    ("distribution", "distribution exponential exponential_family gamma geometric gumbel independent", "distribution"),
    ("distribution", "kl laplace lkj_cholesky lognormal multinomial multivariate_normal normal", "distribution"),
    ("distribution", "poisson student_t uniform", "distribution"),
    ("framework", "base", "base.dygraph framework"),
    ("framework", "core", "base.core"),
    ("framework", "dtype framework random", "framework ."),
    ("framework", "io io_utils", "serialization framework base.framework static"),
    ("hapi", "callbacks", "callbacks"),
    ("hapi", "model model_summary dynamic_flops progressbar", "hapi"),
    ("io", "reader dataloader", "io"),
    ("io.dataloader", "batch_sampler collate dataloader_iter dataset sampler worker", "io"),
    ("jit", "api translated_layer dy2static", "jit"),
    ("jit.dy2static", "program_translator partial_program", "jit"),
    ("metric", "metrics", "metric"),
    ("nn", "clip decode layer loss", "nn"),
    ("nn.layer", "activation common container conv distance loss norm pooling rnn transformer vision", "nn"),
    ("nn.layer", "layers", "nn jit.settings"),
    (
        "nn.functional",
        "activation common conv distance extension flash_attention input loss norm pooling vision",
        "nn.functional",
    ),
    (
        "nn.initializer",
        "assign constant dirac initializer kaiming normal orthogonal uniform xavier",
        "nn.initializer",
    ),
    ("nn.initializer", "lazy_init", "nn.initializer nn.parameters"),
    ("nn", "modules parameter", "nn"),
    ("nn.modules", "container module", "nn"),
    ("nn.functional", "sdpa", "nn.functional"),
    ("nn.initializer", "bilinear", "nn.initializer"),
    ("nn.utils", "transform_parameters", "nn.utils"),
    ("nn.utils", "clip_grad_norm_ clip_grad_value_ spectral_norm_hook weight_norm_hook", "nn.utils"),
    ("optimizer", "adadelta adagrad adam adamax adamw lamb lbfgs momentum optimizer rmsprop sgd", "optimizer"),
    ("reader", "decorator", "reader"),
    ("static", "input io", "static"),
    ("static.nn", "common control_flow sequence_lod", "static.nn"),
    ("tensor", "array attribute creation einsum logic manipulation math ops random search stat", "tensor ."),
    ("tensor", "linalg", "tensor linalg"),
    ("vision.datasets", "cifar folder mnist", "vision.datasets"),
    ("vision.models", "googlenet inceptionv3 mobilenetv1 mobilenetv2 mobilenetv3", "vision.models"),
    ("vision.transforms", "transforms", "vision.transforms"),
    ("incubate", "layers", "incubate.operators"),
    ("incubate.tensor", "manipulation", "incubate.offloading"),
    ("incubate.distributed", "fleet", "distributed.fleet.recompute"),
    ("incubate.nn", "layer", "incubate.nn"),
    ("incubate.nn", "attn_bias", "incubate.nn.memory_efficient_attention"),
    ("incubate.nn.layer", "fused_dropout_add fused_linear fused_transformer", "incubate.nn"),
    ("incubate.optimizer", "functional", "incubate.optimizer"),
    ("nn.quant", "stub", "nn.quant.qat"),
    ("quantization", "base_observer base_quanter ptq qat wrapper", "quantization"),
    ("sparse", "binary multiary unary", "sparse"),
    ("audio.datasets", "dataset esc50 tess", "audio.datasets"),
    ("audio.features", "layers", "audio.features"),
    ("audio.functional", "functional window", "audio.functional"),
    ("quantization.observers", "abs_max groupwise", "quantization.observers"),
    ("quantization.quanters", "abs_max", "quantization.quanters"),
    ("incubate.hapi.vision.transforms", "transforms", "vision.transforms"),
    ("incubate.hapi.vision", "transforms", "vision.transforms"),
    ("fluid", "core", "base.core device static"),
    ("fluid", "framework", "fluid base framework static"),
    (
        "fluid",
        "backward compiler data data_feeder executor input io lod_tensor parallel_executor param_attr",
        "fluid static base",
    ),
    ("fluid", "reader", "fluid.io"),
    ("fluid", "layer_helper_base", "fluid.layer_helper"),
    ("fluid.dygraph", "layer_object_helper", "fluid.layer_helper"),
    ("fluid.dygraph", "amp", "amp"),
    ("fluid.contrib", "optimizer", "fluid.optimizer"),
    ("fluid.dygraph", "parallel_helper", "distributed.groups"),
    ("fluid.proto", "framework_pb2", "fluid.proto"),
    ("fluid.contrib.layers", "metric_op nn rnn_impl", "fluid.contrib.layers"),
    ("fluid.contrib", "mixed_precision", "static.amp"),
    ("fluid.contrib.mixed_precision", "decorator fp16_lists", "static.amp"),
    ("fluid.incubate", "data_generator", "distributed.fleet.data_generator"),
    ("fluid.incubate.fleet", "collective", "fluid.job"),
    ("fluid.incubate.fleet.base", "role_maker", "fluid.job distributed.fleet"),
    ("fluid.incubate.fleet.parameter_server", "distribute_transpiler", "fluid.job"),
    ("fluid", "unique_name", "utils.unique_name"),
    ("fluid", "dataloader", "io"),
    ("fluid.dataloader", "batch_sampler collate dataloader_iter dataset sampler", "io"),
    (
        "fluid.dygraph",
        "backward_strategy base checkpoint container layers learning_rate_scheduler nn parallel rnn",
        "fluid.dygraph",
    ),
    ("fluid.dygraph", "dygraph_to_static io jit", "fluid.dygraph jit"),
    ("fluid.dygraph.dygraph_to_static", "function_spec partial_program program_translator", "fluid.dygraph jit"),
    (
        "fluid.layers",
        "control_flow detection io learning_rate_scheduler loss metric_op nn ops rnn sequence_lod tensor utils",
        "fluid.layers",
    ),
]


def _absolute(path: str) -> str:
    return f"{_ROOT}.{path}".rstrip(".")


def _index() -> tuple[dict[str, list[str]], dict[str, set[str]]]:
    sources = {
        f"{_absolute(parent)}.{child}": [_absolute(home) for home in homes.split()]
        for parent, names, homes in _TABLE
        for child in names.split()
    }
    children: dict[str, set[str]] = {}
    for path in sources:
        while path != _ROOT:
            path, _, child = path.rpartition(".")
            children.setdefault(path, set()).add(child)
    return sources, children


_SOURCES, _CHILDREN = _index()


def install() -> None:
    """Give the deep paths to the modules loaded so far, and to the others as they load."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    for name in sorted(filter(_is_ours, list(sys.modules))):
        if not isinstance(sys.modules[name], _Alias):
            _extend(sys.modules[name])


def _is_ours(path: str) -> bool:
    return f"{path}.".startswith(f"{_ROOT}.")


class _Alias(ModuleType):
    """A module that shows the names of its sources."""

    def __getattr__(self, name: str) -> Any:
        return list(_public_names(self.__name__)) if name == "__all__" else _look_up(self.__name__, name)

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        # Clients build tables of layers from `nn.layer.activation.__dict__`.
        return _public_names(self.__name__) | super().__dict__

    def __dir__(self) -> list[str]:
        return list(self.__dict__)


def _sources(path: str) -> Iterator[ModuleType]:
    for name in _SOURCES.get(path, ()):
        try:
            yield importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise


def _public_names(path: str) -> dict[str, Any]:
    for source in _sources(path):
        names = getattr(source, "__all__", None) or [name for name in vars(source) if not name.startswith("_")]
        return {name: value for name in names if not isinstance(value := getattr(source, name), ModuleType)}
    return {}


def _look_up(path: str, name: str) -> Any:
    if not name.startswith("__"):
        for source in _sources(path):
            if hasattr(source, name):
                return getattr(source, name)
        # Base classes and helpers, such as `_BatchNormBase`, are defined in a package but not exported by it.
        packages = set(_SOURCES.get(path, ())) - {_ROOT}
        for inner, module in list(sys.modules.items()):
            if inner.rpartition(".")[0] in packages and not isinstance(module, _Alias):
                value = vars(module).get(name)
                if getattr(value, "__module__", None) == inner:
                    return value
    raise AttributeError(f"Oarlock has no {path.partition('.')[2]}.{name}.")


def _has_source(path: str) -> bool:
    """Tell, without importing, whether an alias or one below it would have anything to show."""
    for source in _SOURCES.get(path, ()):
        stem = Path(__file__).parent.joinpath(*source.removeprefix(_ROOT).split("."))
        if source in sys.modules or (stem / "__init__.py").exists() or stem.with_suffix(".py").exists():
            return True
    return any(_has_source(f"{path}.{child}") for child in _CHILDREN.get(path, ()))


def _extend(module: ModuleType) -> None:
    """Give a module the submodules that the table lists and that have no file."""
    path = module.__name__
    if not isinstance(module, _Alias):
        # A file of ours may share its name with one of Paddle's that holds more. Otherwise this words the error.
        vars(module).setdefault("__getattr__", partial(_look_up, path))
    if path not in _CHILDREN:
        return
    own = super(_Alias, module).__dict__ if isinstance(module, _Alias) else vars(module)
    folders = own.setdefault("__path__", [])
    for child in sorted(_CHILDREN[path]):
        name = f"{path}.{child}"
        if name in sys.modules or PathFinder.find_spec(name, folders) is not None:
            continue
        alias = own.get(child)
        if not isinstance(alias, ModuleType):
            if not _has_source(name):
                continue
            alias = _Alias(name)
            alias.__spec__ = ModuleSpec(name, None, origin="alias", is_package=True)
            alias.__path__ = []
            own.setdefault(child, alias)  # a function of the same name stays
            _extend(alias)
        sys.modules[name] = alias


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _extend(module)


class _Finder:
    """Notices when a real module of the API is imported."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if _is_ours(name) else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec
