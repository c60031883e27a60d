"""A CUDA device in software."""
