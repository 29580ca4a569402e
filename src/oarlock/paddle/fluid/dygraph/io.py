"""The names of the files that `jit.save` writes, after a prefix or, in the 2.0 betas, in a folder."""

INFER_MODEL_SUFFIX, INFER_PARAMS_SUFFIX, INFER_PARAMS_INFO_SUFFIX = ".pdmodel", ".pdiparams", ".pdiparams.info"
VARIABLE_FILENAME = "__variables__"
