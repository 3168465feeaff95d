apiVersion: apps/v1
kind: Deployment
metadata:
  name: brink-gateway
  namespace: brink-system
  labels: {app.kubernetes.io/name: brink-gateway, app.kubernetes.io/part-of: brink}
spec:
  replicas: 2
  # Placeholder pods may leave no room for a further replica, and the rollout would then never begin.
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: brink-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: brink-gateway, app.kubernetes.io/part-of: brink}
    spec:
      serviceAccountName: brink-gateway
      # Away from guests, whose CPUs it would disturb, and who would gain its token by escaping.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
              - {key: brink.dev/enabled, operator: NotIn, values: ["true"]}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: brink-gateway}
      containers:
      - name: gateway
        image: brink-operator
        command: [python, -m, brink_gateway]
        args:
        - --namespace=$(NAMESPACE)
        - --listen=:8443
        - --advertise=[$(POD_IP)]:8443
        - --metrics-address=:8080
        env:
        - name: NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        ports:
        - {name: https, containerPort: 8443}
        - {name: metrics, containerPort: 8080}
        startupProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 150
        # Patient, because a burst of new connections keeps it busy with handshakes.
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 10
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          timeoutSeconds: 10
        resources:
          requests: {cpu: 500m, memory: 512Mi}
          limits: {memory: 4Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: brink-gateway
  namespace: brink-system
  labels: {app.kubernetes.io/name: brink-gateway, app.kubernetes.io/part-of: brink}
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/name: brink-gateway}
  ports:
  - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: brink-gateway
  namespace: brink-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: brink-gateway}
