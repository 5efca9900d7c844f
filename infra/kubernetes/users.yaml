# What a user of a Kubernetes target needs. Bind arno-user to a project's group in its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: arno-user
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [pods, events, resourcequotas]
    verbs: [list]
  # A portal outside the cluster reaches a service's replicas in this way. Only TLS to the replica passes through.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, workloads]
    verbs: [list]
---
# Bound across the cluster, this lets Arno see free nodes, and tell a pod that must wait from one that can never run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: arno-node-viewer
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
