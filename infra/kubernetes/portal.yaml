# Two copies of the portal. docs/guides/campus-portal.md makes the ConfigMaps and Secrets that this names.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: portal
  namespace: arno
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app: arno-portal}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8400"}
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: [{name: harbor}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: portal
          image: harbor.example.org/arno/arno:0.3.0
          command: [arno, portal, --host, 0.0.0.0, --port, "8400"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - {name: ARNO_SITE, value: /etc/arno/site/site.toml}
            - {name: ARNO_HOME, value: /var/lib/arno}
            - {name: FORWARDED_ALLOW_IPS, value: 10.0.0.0/8}  # where your ingress controller's pods are
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          envFrom: [{secretRef: {name: portal}}]
          ports: [{name: http, containerPort: 8400}]
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 2, memory: 4G}
            limits: {memory: 8G}
          volumeMounts:
            - {name: site, mountPath: /etc/arno/site, readOnly: true}
            - {name: trusted-keys, mountPath: /etc/arno/keys, readOnly: true}
            - {name: home, mountPath: /var/lib/arno}
            - {name: keys, mountPath: /var/lib/arno/keys}
            - {name: key, mountPath: /var/lib/arno/keys/signing.pem, subPath: signing.pem, readOnly: true}
      volumes:
        - {name: site, configMap: {name: site}}
        - {name: trusted-keys, configMap: {name: trusted-keys}}
        - {name: home, emptyDir: {sizeLimit: 60G}}  # the cache of indexes and models
        - {name: keys, emptyDir: {}}
        - {name: key, secret: {secretName: portal-key}}
---
apiVersion: v1
kind: Service
metadata:
  name: portal
  namespace: arno
spec:
  selector: {app: arno-portal}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: portal
  namespace: arno
spec:
  tls:
    - hosts: [portal.example.org]
      secretName: portal-tls
  rules:
    - host: portal.example.org
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: portal
                port: {name: http}
