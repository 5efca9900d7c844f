# The target xe7745 of infra/sites/campus.toml. Change the two together, and the quotas in queue.yaml with them.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: arno
  namespace: arno
  labels:
    kueue.x-k8s.io/queue-name: arno
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams:
      dashboard-host: 0.0.0.0
      num-cpus: "0"  # so that no step runs here
      num-gpus: "0"
    template:
      spec:
        automountServiceAccountToken: false
        imagePullSecrets: [{name: harbor}]
        securityContext: &pod-security
          runAsNonRoot: true
          runAsUser: 10001
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray
            image: &image harbor.example.org/arno/arno:0.3.0
            securityContext: &container-security
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            env:
              - &auth-mode {name: RAY_AUTH_MODE, value: token}
              - &auth-token
                name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: ray-token, key: auth_token}
              # Ray fails a job that has waited 15 minutes for room.
              - &patience {name: RAY_JOB_START_TIMEOUT_SECONDS, value: "86400"}
              - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            resources:
              requests: &head-size {cpu: 4, memory: 16G}
              limits: *head-size
  workerGroupSpecs:
    - groupName: xe7745
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams:
        memory: "1500000000000"  # for steps; the pod's other 32 GB are Ray's
        object-store-memory: "16000000000"
      template:
        spec:
          automountServiceAccountToken: false
          imagePullSecrets: [{name: harbor}]
          securityContext: *pod-security
          containers:
            - name: ray
              image: *image
              securityContext: *container-security
              env:
                - *auth-mode
                - *auth-token
                - *patience
                - {name: ARNO_HOME, value: /scratch/home}
              # These pods have no mount, so they use S3. The keys must not open the restricted bucket.
              envFrom:
                - secretRef: {name: s3-keys}
              resources:
                requests: &worker-size {cpu: 128, memory: 1532G, nvidia.com/gpu: 8}
                limits: *worker-size
              volumeMounts:
                - {name: scratch, mountPath: /scratch}
          volumes:
            - name: scratch  # the site's cache, and the steps' own files
              emptyDir: {sizeLimit: 1000G}
