# The gateway. docs/fleet/deploy.md makes the image, the ConfigMap and the Secrets.
# 10.96.0.80 must be a free address in your cluster's service range, here and in agents.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: postern
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# It has no role. Its token reads the cluster's public signing keys, as every account's may.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: postern
  namespace: postern
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: postern
  namespace: postern
spec:
  replicas: 3
  selector:
    matchLabels: {app: postern}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: postern}
    spec:
      serviceAccountName: postern
      enableServiceLinks: false
      # The sleep, the drain, and time to save a refresh token and export the log.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: postern}
      containers:
        - name: postern
          image: registry.example.com/postern:1
          args:
            - serve
            - --policy=/run/gateway/policy/policy.hcl
            - --ca=/run/gateway/ca
            - --listen=:8443
            - --health=:9090
            - --dns=:5353
            - --dns-answer=10.96.0.80
            - --drain=60s
          ports:
            - {name: proxy, containerPort: 8443}
            - {name: health, containerPort: 9090}
            - {name: dns, containerPort: 5353, protocol: UDP}
          # A replica listens only once it has read the database.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
          lifecycle:
            # SIGTERM closes the listeners at once, so the Service must have dropped the pod by then.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: policy, mountPath: /run/gateway/policy, readOnly: true}
            - {name: ca, mountPath: /run/gateway/ca, readOnly: true}
            - {name: secrets, mountPath: /run/gateway/secrets, readOnly: true}
            - {name: home, mountPath: /var/lib/postern}
      volumes:
        - name: policy
          configMap: {name: postern-policy}
        - name: ca
          secret: {secretName: postern-ca, defaultMode: 0440}
        - name: secrets
          secret: {secretName: postern-secrets, defaultMode: 0440}
        # The log is here, and goes with the pod: give the policy an export.
        - name: home
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: postern
  namespace: postern
spec:
  # Fixed, since it is the agents' name server.
  clusterIP: 10.96.0.80
  selector: {app: postern}
  ports:
    - {name: proxy, port: 8443, targetPort: proxy}
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: postern
  namespace: postern
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: postern}
