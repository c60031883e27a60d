# The course without a GPU. Add compose.gpu.yaml for one.
name: gpulab

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile

x-course: &course
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  lab:
    <<: *course
    build:
      <<: *build
      args:
        BASE: slim
    # The same port inside and out, so that the link JupyterLab prints is the one to open.
    ports: ["127.0.0.1:${GPULAB_PORT:-8888}:${GPULAB_PORT:-8888}"]
    environment:
      JUPYTER_PORT: ${GPULAB_PORT:-8888}
    volumes: ["work:/home/learner"]

  nbval:
    <<: *course
    build:
      <<: *build
      args:
        BASE: cuda-${GPULAB_CUDA:-13.0}
        CUDA: ${GPULAB_CUDA:-13.0}
    profiles: [test]
    working_dir: /opt/gpulab
    command: [make, notebooks]

volumes:
  work:
