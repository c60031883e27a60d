# 13.0, or 12.9 for drivers under 580 and cards under compute capability 7.5.
ARG CUDA=13.0
# Or slim, for amd64 or arm64 with no GPU.
ARG BASE=cuda-${CUDA}

FROM debian:13-slim AS slim
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS cuda-13.0
FROM nvidia/cuda:12.9.1-devel-ubuntu24.04 AS cuda-12.9
# The base refuses most drivers before 575, though machine code from CUDA 12.9 runs on all from 525.
ENV NVIDIA_REQUIRE_CUDA="cuda>=12.0"
# These would be loaded in place of an older driver's own libraries, and they work on data-centre cards alone.
RUN rm -rf /usr/local/cuda/compat /usr/local/cuda-12.9/compat

# The name is one of the stages above, and has no tag.
# hadolint ignore=DL3006
FROM ${BASE} AS course
ARG CUDA
ARG BASE

# A package's old versions are withdrawn, so a pinned one would soon stop the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates cmake g++ git make python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

# Ubuntu's own user holds uid 1000, which is also the first user of most hosts.
# Its homes are closed to others, but marking runs under the instructor's own uid.
RUN { test "${BASE}" = slim || userdel --remove ubuntu; } \
    && useradd --create-home --uid 1000 --shell /bin/bash learner \
    && chmod 755 /home/learner \
    && install -d -o learner -g learner /opt/gpulab /home/learner/course
USER 1000
ENV PATH=/opt/gpulab/.venv/bin:$PATH SHELL=/bin/bash PIP_NO_CACHE_DIR=1

# The packages first, so that a change to a lesson does not download them again.
WORKDIR /opt/gpulab
COPY --chown=learner:learner install_gpulab.py pyproject.toml ./
COPY --chown=learner:learner requirements requirements
COPY --chown=learner:learner gpulab/notebook gpulab/notebook
RUN touch README.md \
    && if test "${BASE}" = slim; then set -- --gpu no; else set -- --gpu yes --dev; fi \
    && UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 python3 install_gpulab.py --cuda "${CUDA}" "$@"

COPY --chown=learner:learner . .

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
