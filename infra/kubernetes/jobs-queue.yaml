# The queue for a Kubernetes target. Ray holds all the quota of queue.yaml, so jobs have their own, on other nodes.
# Set each quota to the sum of those nodes. Kueue admits no job that asks for a resource which is not listed here.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: arno-jobs
spec:
  nodeLabels:
    example.org/pool: jobs
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: arno-jobs
spec:
  namespaceSelector:
    matchLabels:
      arno/jobs: "true"
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu, ephemeral-storage]
      flavors:
        - name: arno-jobs
          resources:
            - {name: cpu, nominalQuota: 256}
            - {name: memory, nominalQuota: 3000G}
            - {name: nvidia.com/gpu, nominalQuota: 16}
            - {name: ephemeral-storage, nominalQuota: 2000G}
