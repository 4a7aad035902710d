apiVersion: apps/v1
kind: Deployment
metadata:
  name: fusion
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: flockwatch-fusion}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flockwatch-fusion}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: settings, configMap: {name: settings}}
      containers:
        - name: fusion
          image: flockwatch-ground
          args: [fusion, --config, /etc/flockwatch/flockwatch.toml]
          envFrom: [{secretRef: {name: kafka}}]
          volumeMounts:
            - {name: settings, mountPath: /etc/flockwatch}
          ports: [{name: http, containerPort: 9464}]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5, periodSeconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: fusion
spec:
  # Each instance exports only its own drones, so Prometheus must scrape them all, ready or not.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: flockwatch-fusion}
  ports: [{name: http, port: 9464}]
