"""The CPU back end: kernels written as LLVM IR at run time, and a native loop that runs them on a thread pool."""
