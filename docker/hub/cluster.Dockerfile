# The hub of a cluster: the chart's own image, and gpulab's logins and seats. CHART is the chart's version.
ARG CHART=4.4.5
FROM quay.io/jupyterhub/k8s-hub:${CHART}

COPY gpulab/hub /opt/gpulab/gpulab/hub
ENV PYTHONPATH=/opt/gpulab
