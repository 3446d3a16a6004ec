# The account that fleet-operator uses in a spoke. Its token goes into the spoke's kubeconfig on the hub.
apiVersion: v1
kind: Namespace
metadata:
  name: fleet-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleet-spoke
  namespace: fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-spoke
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-spoke
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleet-spoke}
subjects:
  - {kind: ServiceAccount, name: fleet-spoke, namespace: fleet-system}
