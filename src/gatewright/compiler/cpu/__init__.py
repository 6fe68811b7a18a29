"""The CPU back end: kernels as LLVM IR, compiled in the process and run on torch's threads."""
