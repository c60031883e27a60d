"""`gpulab bench`: the ladder, verified and timed against cuBLAS."""
