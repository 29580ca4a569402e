"""The XLA back end, through jax: GPUs, TPUs, and XLA's own CPU device. Importing its modules imports jax."""
