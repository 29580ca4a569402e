"""The names that old programs take from Paddle's compiled extension. Those that still exist are `base.core`'s."""



__all__ = [
    *("AnalysisConfig", "BackwardStrategy", "EnforceNotMet", "PaddleBuf", "PaddleDType", "PaddleTensor", "Tracer"),
    *("VarBase", "create_paddle_predictor"),
]

# Where an operator's check fails, Oarlock raises this.
EnforceNotMet = ValueError
