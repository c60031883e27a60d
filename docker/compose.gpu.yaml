# Gives the services of compose.yaml one GPU. The host needs the NVIDIA Container Toolkit.
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  lab:
    <<: *gpu
    build:
      args:
        BASE: cuda-${GPULAB_CUDA:-13.0}
        CUDA: ${GPULAB_CUDA:-13.0}

  nbval:
    <<: *gpu
    environment:
      GPULAB_BACKEND: gpu # a pass on the simulator must not count as a pass on the card
    command: [make, notebooks, JOBS=1] # lessons that time the card should have it to themselves
