# Values for the Zero to JupyterHub chart. Put your images and settings in a second file: see docs/hub.md.
hub:
  config:
    JupyterHub:
      authenticator_class: "null" # the chart's default admits anyone; gpulab's replaces this one
  extraConfig:
    gpulab: |
      from gpulab.hub._kubernetes import configure
      configure(c)
  extraEnv:
    GPULAB_LOGINS: /etc/gpulab/logins
  extraVolumes:
    - name: gpulab-logins
      secret:
        secretName: gpulab-logins
        optional: true
  extraVolumeMounts:
    - name: gpulab-logins
      mountPath: /etc/gpulab/logins
      readOnly: true

singleuser:
  uid: 1000
  fsGid: 1000
  startTimeout: 600
  cpu:
    limit: 2
    guarantee: 0.5
  memory:
    limit: 4G
    guarantee: 1G
  networkPolicy: # the hub and the cluster's DNS, and nothing else
    enabled: true
    egressAllowRules:
      privateIPs: false
      nonPrivateIPs: false # a campus has public addresses too
      dnsPortsPrivateIPs: false
  extraTolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
  storage:
    homeMountPath: /home/learner
    capacity: 2Gi
    extraVolumes:
      - name: gpulab-handout
        configMap:
          name: gpulab-handout
          optional: true
    extraVolumeMounts:
      - name: gpulab-handout
        mountPath: /etc/gpulab/handout
        readOnly: true

cull:
  enabled: true
  timeout: 3600
  every: 60
