"""A CUDA device in software. NVIDIA's compilers make PTX with no GPU, and this runs it, checks it and times it."""
