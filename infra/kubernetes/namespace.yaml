apiVersion: v1
kind: Namespace
metadata:
  name: arno
  labels:
    pod-security.kubernetes.io/enforce: restricted
