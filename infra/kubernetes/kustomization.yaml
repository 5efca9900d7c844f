# kubectl apply -k infra/kubernetes. It needs KubeRay, Kueue, and the secrets that docs/guides/install.md makes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, queue.yaml, jobs-queue.yaml, ray.yaml, network.yaml, portal.yaml]
