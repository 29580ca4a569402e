"""Writes Programs as a ProgramDesc of Paddle's own operators, which its predictors run from release 2.6."""
