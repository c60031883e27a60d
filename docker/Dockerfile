# 13.0, or 12.9 for drivers under 580 and cards under compute capability 7.5.
ARG CUDA=13.0

FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS cuda-13.0
FROM nvidia/cuda:12.9.1-devel-ubuntu24.04 AS cuda-12.9
# The base refuses most drivers before 575, though machine code from CUDA 12.9 runs on all from 525.
ENV NVIDIA_REQUIRE_CUDA="cuda>=12.0"
# These would be loaded in place of an older driver's own libraries, and they work on data-centre cards alone.
RUN rm -rf /usr/local/cuda/compat /usr/local/cuda-12.9/compat

# The name is one of the stages above, and has no tag.
# hadolint ignore=DL3006
FROM cuda-${CUDA} AS course
ARG CUDA

# Ubuntu withdraws a package's old versions, so a pinned one would soon stop the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates cmake git make python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

# The base image's own user holds uid 1000, which is also the first user of most hosts.
# Its homes are closed to others, but marking runs under the instructor's own uid.
RUN userdel --remove ubuntu \
    && useradd --create-home --uid 1000 --shell /bin/bash learner \
    && chmod 755 /home/learner \
    && install -d -o learner -g learner /opt/gpulab /home/learner/course
USER 1000
ENV PATH=/opt/gpulab/.venv/bin:$PATH SHELL=/bin/bash PIP_NO_CACHE_DIR=1

# The packages first, so that a change to a lesson does not download them again.
WORKDIR /opt/gpulab
COPY --chown=learner:learner requirements requirements
RUN python3 -m venv .venv \
    && .venv/bin/pip install --requirement "requirements/cuda-${CUDA}.txt"

COPY --chown=learner:learner . .
RUN make install CUDA="${CUDA}" GPU=yes UV=no

WORKDIR /home/learner/course
EXPOSE 8888
CMD ["gpulab", "start", ".", "--", "--ip=0.0.0.0", "--no-browser"]

# JupyterHub's own proxy. The one on PyPI cannot reach a user whose name is an e-mail address.
FROM node:22-bookworm-slim AS proxy
RUN npm install --global --prefix /opt/proxy configurable-http-proxy@5.3.0 \
    && cp "$(command -v node)" /opt/proxy/bin

FROM course AS hub
COPY --from=proxy /opt/proxy /opt/proxy
ENV PATH=/opt/proxy/bin:$PATH

# The last stage is what a build makes by default.
FROM course
