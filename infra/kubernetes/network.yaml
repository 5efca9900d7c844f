# Ray does not encrypt, so the token travels outside the cluster only under this ingress's TLS.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: ray
  namespace: arno
spec:
  tls:
    - hosts: [ray.example.org]
      secretName: ray-tls
  rules:
    - host: ray.example.org
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: arno-head-svc  # KubeRay makes it
                port: {number: 8265}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray
  namespace: arno
spec:
  podSelector:
    matchLabels: {ray.io/cluster: arno}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: arno}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ingress}  # your ingress controller's namespace
      ports:
        - port: 8265
