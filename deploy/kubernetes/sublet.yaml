# Two gateways before a Redis of yours. See "Kubernetes" in docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata: {name: sublet}
data:
  sublet.yaml: |
    listen: 0.0.0.0:6380
    admin:
      listen: 0.0.0.0:6381
      token: ${file:/run/secrets/sublet/admin-token}
    state_dir: /var/lib/sublet
    backends:
      main: ${file:/run/secrets/sublet/redis-url}
    apps:
      prod.billing:
        password: ${file:/run/secrets/sublet/billing-password}
        tenants:
          secret: ${file:/run/secrets/sublet/billing-tenants}
---
apiVersion: v1
kind: Service
metadata: {name: sublet}
spec:
  selector: {app: sublet}
  ports:
    - {name: redis, port: 6380, targetPort: redis}
    - {name: admin, port: 6381, targetPort: admin}
---
# A StatefulSet, since each gateway keeps the tenants' settings on a volume of its own.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: sublet}
spec:
  serviceName: sublet
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: sublet}
  template:
    metadata:
      labels: {app: sublet}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sublet
          image: sublet:1 # Yours, from the Dockerfile.
          ports:
            - {name: redis, containerPort: 6380}
            - {name: admin, containerPort: 6381}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          lifecycle:
            preStop: # The Service must stop sending clients before the drain begins.
              sleep: {seconds: 5}
          resources:
            requests: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/sublet, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/sublet, readOnly: true}
            - {name: state, mountPath: /var/lib/sublet}
      volumes:
        - name: config
          configMap: {name: sublet}
        - name: secrets
          secret: {secretName: sublet, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
