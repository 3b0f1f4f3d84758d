# The workers keep all their state in Kafka, so they need no volumes and no stable names.
# Push the image (deploy/Dockerfile) to your registry, then set its name and the brokers below.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rhowatch
data:
  rhowatch.toml: |
    [kafka]
    brokers = "kafka:9092"
    http_host = "0.0.0.0"
    threads = 2

    [detection]
    memory_mb = 2048
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rhowatch-worker
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: rhowatch
      app.kubernetes.io/component: worker
  strategy:
    # Workers must agree on their version and on [detection], so the old ones all stop first.
    type: Recreate
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: worker
          image: rhowatch:0.2.0
          args: [worker, --config, /etc/rhowatch/rhowatch.toml]
          envFrom:
            # Such as RHOWATCH_KAFKA__SASL__PASSWORD and RHOWATCH_FEED__WEBHOOK.
            - secretRef: {name: rhowatch, optional: true}
          ports:
            - {name: http, containerPort: 6066}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 36
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            # One worker may come to hold every shard: allow for all of memory_mb.
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/rhowatch, readOnly: true}
      volumes:
        - name: config
          configMap: {name: rhowatch}
---
# Lets Prometheus find each worker, ready or not. Its name becomes the job's.
apiVersion: v1
kind: Service
metadata:
  name: rhowatch-worker
  labels:
    app.kubernetes.io/name: rhowatch
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: rhowatch
    app.kubernetes.io/component: worker
  ports:
    - {name: http, port: 6066, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rhowatch-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rhowatch
      app.kubernetes.io/component: worker
