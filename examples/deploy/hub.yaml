# fleet-operator on the hub. Apply the output of `fleet-operator crd` too, and set the image.
apiVersion: v1
kind: Namespace
metadata:
  name: fleet-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleet-operator
  namespace: fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-operator
rules:
  # patch is for the finalizer.
  - apiGroups: [fleet.example.com]
    resources: [spreads]
    verbs: [get, list, watch, patch]
  - apiGroups: [fleet.example.com]
    resources: [spreads/status]
    verbs: [patch]
  # The sources, and fleet-settings.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleet-operator}
subjects:
  - {kind: ServiceAccount, name: fleet-operator, namespace: fleet-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-operator
  namespace: fleet-system
rules:
  # The spokes' kubeconfigs.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  # RBAC cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleet-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-operator
  namespace: fleet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleet-operator}
subjects:
  - {kind: ServiceAccount, name: fleet-operator, namespace: fleet-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleet-operator
  namespace: fleet-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: fleet-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fleet-operator}
    spec:
      serviceAccountName: fleet-operator
      # Draining takes up to 25 s, and the lease is released after it.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: fleet-operator:dev
          command: [fleet-operator, run, --namespace, fleet-system, --listen, "0.0.0.0:8080"]
          ports:
            - {name: http, containerPort: 8080}
          # The routes are served once the settings have been read, which may take 30 s.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 20
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
