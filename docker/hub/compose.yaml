# JupyterHub on one server. Settings go in .env beside this file; docs/hub.md lists them.
name: gpulab-hub

services:
  hub:
    # The students' containers run this image too.
    image: ${COMPOSE_PROJECT_NAME}
    pull_policy: build
    build:
      context: ../..
      dockerfile: docker/Dockerfile
      target: hub
      args:
        BASE: cuda-${GPULAB_CUDA:-13.0}
        CUDA: ${GPULAB_CUDA:-13.0}
    command: [jupyterhub, --config, /etc/gpulab/jupyterhub_config.py]
    working_dir: /srv/hub
    init: true
    restart: unless-stopped
    stop_grace_period: 5m # the hub stops the students' containers, one at a time
    user: root # to open Docker's socket
    cap_drop: [ALL]
    cap_add: [DAC_OVERRIDE] # to read the instructor's private folders
    security_opt: ["no-new-privileges:true"]
    sysctls: {net.ipv4.ip_forward: 0} # the hub joins every student's network, and must not be a way out of one
    ports: ["${GPULAB_ADDRESS:-127.0.0.1}:${GPULAB_PORT:-8000}:8000"]
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock
      - ./jupyterhub_config.py:/etc/gpulab/jupyterhub_config.py:ro
      - ${GPULAB_LOGINS:-empty}:/etc/gpulab/logins:ro
      - ${GPULAB_EXTRA:-empty}:/etc/gpulab/extra:ro
      - state:/srv/hub
      - handout:/srv/hub/handout
    environment:
      COMPOSE_PROJECT_NAME: ${COMPOSE_PROJECT_NAME}
      GPULAB_LOGINS: /etc/gpulab/logins
      GPULAB_EXTRA: /etc/gpulab/extra
      # These are passed on when they are set.
      GPULAB_LESSONS:
      GPULAB_ADMINS:
      GPULAB_OPEN_NETWORK:
      GPULAB_CPUS:
      GPULAB_MEMORY_GIB:
      GPULAB_PROCESSES:
      GPULAB_IDLE_MINUTES:
      GPULAB_GPU_IDS:
      GPULAB_SEATS_PER_GPU:
      GPULAB_GPU_PERCENT:
      GPULAB_OAUTH_CLIENT_ID:
      GPULAB_OAUTH_CLIENT_SECRET:
      GPULAB_OAUTH_AUTHORIZE_URL:
      GPULAB_OAUTH_TOKEN_URL:
      GPULAB_OAUTH_USERDATA_URL:
      GPULAB_OAUTH_CALLBACK_URL:
      GPULAB_OAUTH_SCOPES:
      GPULAB_OAUTH_USERNAME_CLAIM:
      GPULAB_OAUTH_EVERYONE:

volumes:
  state:
  handout:
  empty: # stands in for a folder that is not set
