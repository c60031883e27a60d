# The course without a GPU. Add compose.gpu.yaml for one.
name: gpulab

x-course: &course
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      CUDA: ${GPULAB_CUDA:-13.0}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  lab:
    <<: *course
    # The same port inside and out, so that the link JupyterLab prints is the one to open.
    ports: ["127.0.0.1:${GPULAB_PORT:-8888}:${GPULAB_PORT:-8888}"]
    environment:
      JUPYTER_PORT: ${GPULAB_PORT:-8888}
    volumes: ["work:/home/learner"]

  nbval:
    <<: *course
    profiles: [test]
    working_dir: /opt/gpulab
    command: [make, notebooks]

volumes:
  work:
