# Kueue admits the Ray cluster whole and holds its quota until it is deleted, so each quota is the sum of its pods.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: arno-head
spec:
  nodeLabels:
    kubernetes.io/arch: amd64
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: xe7745
spec:
  nodeLabels:
    example.org/pool: xe7745
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: arno
spec:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: arno
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: arno-head
          resources:
            - {name: cpu, nominalQuota: 4}
            - {name: memory, nominalQuota: 16G}
            - {name: nvidia.com/gpu, nominalQuota: 0}
        - name: xe7745
          resources:
            - {name: cpu, nominalQuota: 256}
            - {name: memory, nominalQuota: 3064G}
            - {name: nvidia.com/gpu, nominalQuota: 16}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: arno
  namespace: arno
spec:
  clusterQueue: arno
