"""Parity cases for constants, enums, settings and the classes that programs test for."""

import os

import numpy as np
from parity_cases import script


def members(owner, names):
    return {name: getattr(owner, name) for name in names.split()}


def fails(function, *args):
    try:
        function(*args)
    except Exception:
        return True
    return False


@script
def dtypes_and_kinds_of_variable(k, L):
    kinds = k.fluid.core.VarDesc.VarType
    dtypes = members(kinds, "BOOL INT8 UINT8 INT16 INT32 INT64 FP16 FP32 FP64")
    others = members(kinds, "LOD_TENSOR FEED_MINIBATCH FETCH_LIST READER RAW")
    found = {}
    for name in ("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"):
        x = k.fluid.data(name, [1], name)
        found[name] = [key for key, kind in {**dtypes, **others}.items() if kind in (x.dtype, x.type)]
    return dict(found, distinct=len({*dtypes.values(), *others.values()}))


@script
def numbers_of_dtypes(k, L):
    dtypes = members(k.fluid.core.VarDesc.VarType, "BOOL INT8 UINT8 INT16 INT32 INT64 FP16 FP32 FP64")
    x, block = k.fixed(3, high=9), k.fluid.default_main_program().global_block()
    out = block.create_var(name="out", dtype="int32")
    attrs = {"in_dtype": int(x.dtype), "out_dtype": int(out.dtype)}
    block.append_op(type="cast", inputs={"X": x}, outputs={"Out": out}, attrs=attrs)
    return dict({name: int(kind) for name, kind in dtypes.items()}, cast=k.run(out)[0])


@script
def numbers_of_enums(k, L):
    build, core = k.fluid.BuildStrategy, k.fluid.core
    found = {
        **members(build.ReduceStrategy, "AllReduce Reduce"),
        **members(build.GradientScaleStrategy, "CoeffNumDevice One Customized"),
        **members(core.AnalysisConfig.Precision, "Float32 Int8 Half"),
        **members(core.PaddleDType, "FLOAT32 INT64 INT32"),
    }
    return {name: (str(member).rpartition(".")[2], int(member)) for name, member in found.items()}


@script
def default_settings(k, L):
    fluid, build = k.fluid, k.fluid.BuildStrategy()
    return dict(
        members(fluid.ExecutionStrategy(), "num_threads num_iteration_per_run allow_op_delay use_thread_barrier"),
        **members(build, "memory_optimize enable_inplace num_trainers trainer_id sync_batch_norm"),
        **members(fluid.dygraph.BackwardStrategy(), "sort_sum_gradient"),
        strategies=(str(build.reduce_strategy), str(build.gradient_scale_strategy)),
    )


@script
def places(k, L):
    fluid, place = k.fluid, k.fluid.core.Place()
    place.set_place(fluid.CPUPlace())
    return {
        "cpu": [[type(x).__name__ for x in fluid.cpu_places(count)] for count in (1, 3)],
        "kind": (place.is_cpu_place(), place.is_gpu_place()),
    }


@script
def flags_and_versions(k, L):
    fluid, name = k.fluid, "FLAGS_eager_delete_tensor_gb"
    before = fluid.get_flags(name)
    fluid.set_flags({name: 1.5})
    after = fluid.get_flags([name])
    fluid.set_flags(before)
    bounds = [("1.6.0",), ("1.5",), ("99.0.0",), ("1.0.0", "1.2.0"), ("one",), (1,)]
    return {"flags": (before, after), "refused": [fails(fluid.require_version, *each) for each in bounds]}


@script
def param_attr_from_anything(k, L):
    fluid, convert = k.fluid, k.fluid.param_attr.ParamAttr._to_attr
    fill, decay = fluid.initializer.Constant(1.0), fluid.regularizer.L2Decay(0.1)
    attrs = convert([None, True, "named", fill, decay, fluid.ParamAttr(learning_rate=0.5, trainable=False)])
    return {
        "attrs": [(x.name, x.initializer is fill, x.regularizer is decay, x.learning_rate, x.trainable) for x in attrs],
        "others": (convert(False), fails(convert, 3), isinstance(decay, fluid.regularizer.WeightDecayRegularizer)),
    }


@script
def unique_names(k, L):
    names = k.fluid.unique_name
    first = [names.generate("a"), names.generator("a"), names.generate("b")]
    with names.guard("inner_"):
        inner = [names.generate("a"), names.generator("a")]
    return {"names": [*first, *inner, names.generate("a")]}


@script
def parts_of_a_program(k, L):
    fluid, framework, program = k.fluid, k.fluid.framework, k.fluid.default_main_program()
    with fluid.device_guard("cpu"):
        y = L.fc(k.rows(3), 2)
    parts = [y, framework._get_var("x0"), framework._get_var("fc_0.w_0"), program.global_block()]
    parts.append(program.global_block().ops[0])
    classes = members(framework, "Variable Parameter Block Operator")
    twin = fluid.Program.parse_from_string(program.desc.serialize_to_string())
    return {
        "classes": [[name for name, kind in classes.items() if isinstance(x, kind)] for x in parts],
        "variables": [(tuple(x.shape), x.lod_level, fluid.io.is_parameter(x)) for x in parts[:3]],
        "parameters": sorted(x.name for x in fluid.io.get_program_parameter(program)),
        "parsed": tuple(twin.global_block().var("fc_0.w_0").shape),
        "optimizer": isinstance(fluid.optimizer.SGD(0.1), fluid.optimizer.Optimizer),
        "refused": fails(framework._get_var, "absent"),
    }


@script
def parts_of_a_layer(k, L):
    fluid, dygraph = k.fluid, k.fluid.dygraph
    found = {"no tracer": fluid.framework._dygraph_tracer()}
    with dygraph.guard():
        stack, x = k.built(dygraph.LayerList([dygraph.Linear(2, 2), dygraph.Linear(2, 1)])), k.x(3, 2)
        helper = k.module("fluid.dygraph.layer_object_helper").LayerObjectHelper("mine")
        L.mean(stack[1](stack[0](x)) + stack[1](x.detach())).backward()
        found.update(gradient=x.gradient(), activated=helper.append_activation(x, "tanh").numpy())
        stack[0].weight.clear_gradient()
        found.update(cleared=stack[0].weight.gradient(), names=[each.full_name() for each in stack], helper=helper.name)
        dropout = dygraph.Dropout(0.25)
        found["training"] = (
            fluid.framework._dygraph_tracer()._train_mode,
            np.unique(dropout(L.ones([99], "float32")).numpy()).tolist(),
        )
        dropout.eval()
        found.update(testing=fluid.framework._dygraph_tracer()._train_mode, scaled=dropout(x).numpy())
        dropout.train()
    return found


@script
def small_helpers(k, L):
    decorators = k.module("fluid.wrapped_decorator")

    @decorators.signature_safe_contextmanager
    def doubled(x):
        yield 2 * x

    with doubled(2) as value:
        mapped = L.utils.map_structure(lambda x, y: x + y, {"a": [1, (2,)], "b": 3}, {"a": [4, (5,)], "b": 6})
    return {"value": value, "mapped": mapped, "buffer": k.fluid.core.PaddleBuf(np.float32([1, 2.5])).float_data()}


@script
def a_failed_check(k, L):
    product = L.elementwise_mul(k.fixed(2, 3), k.fixed(5, 3))
    try:
        k.run(product)
    except k.fluid.core.EnforceNotMet:
        return {"caught": True}
    return {"caught": False}


@script
def role_of_a_trainer(k, L):
    job = {"PADDLE_TRAINER_ID": "1", "PADDLE_TRAINERS_NUM": "2", "PADDLE_CURRENT_ENDPOINT": "127.0.0.1:2"}
    k.patch(os, "environ", dict(os.environ, PADDLE_TRAINER_ENDPOINTS="127.0.0.1:1,127.0.0.1:2", **job))
    role = k.module("fluid.incubate.fleet.base.role_maker").PaddleCloudRoleMaker(is_collective=True)
    role.generate_role()
    strategy = k.module("fluid.incubate.fleet.collective").DistributedStrategy()
    return {
        "role": (role.worker_index(), role.worker_num(), role.is_first_worker()),
        "strategy": members(strategy, "use_amp use_local_sgd nccl_comm_num"),
    }
