"""Editors can complete every public name."""

import ast
import sys

import editor_stubs
import public_api

from oarlock import paddle


def definitions(body):
    return {node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def test_the_stubs_spell_out_what_is_made_or_loaded_at_run_time():
    trees = {path: ast.parse(text) for path, text in editor_stubs.stubs().items()}
    top = trees["oarlock/paddle/__init__.pyi"].body
    imported = {node.names[0].asname: node.module for node in top if isinstance(node, ast.ImportFrom)}
    assert (imported["nn"], imported["Model"]) == ("oarlock.paddle", "oarlock.paddle.hapi.model")
    methods = definitions(definitions(trees["oarlock/core/tensor.pyi"].body)["Tensor"].body)
    for matmul, first in ((definitions(top)["matmul"], "x"), (methods["matmul"], "self")):
        assert [each.arg for each in matmul.args.args[:3]] == [first, "y", "transpose_x"]
        assert ast.get_docstring(matmul) and ast.unparse(matmul.returns) == "_core.Tensor"


def test_a_prompt_completes_what_is_not_loaded_yet():
    assert {"Model", "nn", "vision"} <= set(dir(paddle)) and all(hasattr(paddle, name) for name in dir(paddle))


def test_no_name_hides_a_public_module():
    for module in list(public_api.modules())[1:]:
        parent, _, name = module.__name__.rpartition(".")
        assert getattr(sys.modules[parent], name) is module
