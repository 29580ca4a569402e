"""`oarlock export`: converts a saved model to ONNX, or a checkpoint to safetensors."""

import argparse
import sys
from pathlib import Path

from oarlock import paddle
from oarlock.paddle import onnx
from oarlock.paddle.static.model_files import load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a saved model's prefix, folder or file; for safetensors, a checkpoint too")
    parser.add_argument("out", type=Path, help="the file to write, whose name ends in .onnx or .safetensors")
    parser.add_argument("--opset", type=int, help="the ONNX opset, from 18 (the default) to 21")
    parser.add_argument("--model-filename", help="the program's file in a folder, if it is not __model__")
    parser.add_argument("--params-filename", help="the parameters' file in a folder")


def run(args: argparse.Namespace) -> int:
    names = {name: value for name in ("model_filename", "params_filename") if (value := getattr(args, name))}
    try:
        if args.out.suffix == ".onnx":
            onnx.write_program(load_model(args.model, **names).program, args.out, args.opset)
        elif args.out.suffix == ".safetensors":
            paddle.save(paddle.load(args.model, **names), args.out, safetensors=True)
        else:
            raise ValueError(f"the name of {args.out} must end in .onnx or .safetensors.")
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"oarlock export: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {args.out} ({args.out.stat().st_size:,} bytes).")
    return 0
