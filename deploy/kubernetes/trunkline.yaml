# Two replicas behind a load balancer. docs/deploy.md makes the secrets that they need.
apiVersion: v1
kind: ConfigMap
metadata:
  name: trunkline
data:
  config.json: |
    {
      "auth": { "keys": "/etc/trunkline/keys/keys.json" },
      "roles": {
        "dev": { "allow": ["*"], "rate": "600/minute" },
        "ops": { "allow": ["*"], "admin": true },
        "monitor": { "admin": true }
      },
      "audit": "/var/lib/trunkline/audit.jsonl",
      "publicUrl": "https://mcp.example.com",
      "redis": "${REDIS_URL}",
      "tls": { "cert": "/etc/trunkline/tls/tls.crt", "key": "/etc/trunkline/tls/tls.key" },
      "limits": { "drain": 30 },
      "mcpServers": {
        "hello": { "bundled": "hello" }
      }
    }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trunkline
spec:
  serviceName: trunkline-pods
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: trunkline }
  template:
    metadata:
      labels: { app.kubernetes.io/name: trunkline }
    spec:
      # Servers could read the token.
      automountServiceAccountToken: false
      # It would set variables that begin with TRUNKLINE_.
      enableServiceLinks: false
      # The pod's first process then collects those that servers leave behind.
      shareProcessNamespace: true
      # The pause below, `limits.drain`, and the servers' own time to end.
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would open the private files on the volume to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: { app.kubernetes.io/name: trunkline }
      containers:
        - name: trunkline
          image: registry.example.com/trunkline:1
          args: [serve, --http, "0.0.0.0:8443", --config, /etc/trunkline/config/config.json, --log-format, json]
          ports:
            - { name: https, containerPort: 8443 }
          # TRUNKLINE_SECRET, REDIS_URL, and the variables that the config names.
          envFrom:
            - secretRef: { name: trunkline-environment }
          startupProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: https, scheme: HTTPS }
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # The pod goes on serving until the load balancer has stopped sending to it.
            preStop:
              exec: { command: [sleep, "10"] }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/trunkline/config, readOnly: true }
            - { name: keys, mountPath: /etc/trunkline/keys, readOnly: true }
            - { name: tls, mountPath: /etc/trunkline/tls, readOnly: true }
            - { name: state, mountPath: /var/lib/trunkline }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: trunkline } }
        - { name: keys, secret: { secretName: trunkline-keys } }
        - { name: tls, secret: { secretName: trunkline-tls } }
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: trunkline
spec:
  type: LoadBalancer
  selector: { app.kubernetes.io/name: trunkline }
  ports:
    - { name: https, port: 443, targetPort: https }
  # A client stays with the replica that has its instances and its open questions.
  externalTrafficPolicy: Local
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP: { timeoutSeconds: 86400 }
---
# Gives each pod a name, at which Prometheus scrapes it.
apiVersion: v1
kind: Service
metadata:
  name: trunkline-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: trunkline }
  ports:
    - { name: https, port: 8443, targetPort: https }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trunkline
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: trunkline }
