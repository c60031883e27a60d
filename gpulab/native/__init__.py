"""Building and running whole programs. Internal to gpulab."""
