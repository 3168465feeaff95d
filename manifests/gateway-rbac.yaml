apiVersion: v1
kind: ServiceAccount
metadata:
  name: brink-gateway
  namespace: brink-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: brink-gateway
rules:
- apiGroups: [brink.dev]
  resources: [sandboxpools]
  verbs: [get, list, watch]
- apiGroups: [brink.dev]
  resources: [sandboxnodes]
  verbs: [list, watch]
# It has the CA of the cluster's client certificates.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [extension-apiserver-authentication]
  verbs: [list, watch]
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: brink-gateway
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: brink-gateway}
subjects:
- {kind: ServiceAccount, name: brink-gateway, namespace: brink-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: brink-gateway
  namespace: brink-system
rules:
# It lists and watches by name, so RBAC can confine even those verbs. The CA's key is out of its reach.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [brink-access, brink-gateway-tls]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [brink-gateway]
  # A gateway of the last release gets and updates it, and serves until its rollout is done.
  verbs: [get, update, patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: brink-gateway
  namespace: brink-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: brink-gateway}
subjects:
- {kind: ServiceAccount, name: brink-gateway, namespace: brink-system}
