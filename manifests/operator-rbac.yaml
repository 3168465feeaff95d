apiVersion: v1
kind: ServiceAccount
metadata:
  name: brink-operator
  namespace: brink-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: brink-operator
rules:
- apiGroups: [brink.dev]
  resources: [sandboxpools, densitysweeps]
  verbs: [list, watch]
- apiGroups: [brink.dev]
  resources: [sandboxpools/status, densitysweeps/status]
  verbs: [patch]
- apiGroups: [brink.dev]
  resources: [sandboxnodes]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
# What the other pods of a node have requested, which a holder has to leave them.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
# A sweep's samples, in the sweep's namespace. The operator knows their names, so it lists none.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, delete]
# Those that sandbox.imagePullSecrets name. It lists none.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: brink-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: brink-operator}
subjects:
- {kind: ServiceAccount, name: brink-operator, namespace: brink-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: brink-operator
  namespace: brink-system
rules:
# It owns what the operator creates here.
- apiGroups: [""]
  resources: [serviceaccounts]
  resourceNames: [brink-operator]
  verbs: [get]
- apiGroups: [""]
  resources: [pods]
  verbs: [watch, create, patch, delete]
# The gateways say there how many nodes the waiting leases need.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  resourceNames: [brink-holders]
  verbs: [get, create, patch]
# Server-side apply names its object, so RBAC can confine even its `create` to one name.
- apiGroups: [apps]
  resources: [daemonsets]
  resourceNames: [brink-agent]
  verbs: [get, create, patch]
- apiGroups: [apps]
  resources: [daemonsets]
  resourceNames: [brink-agent-pull]
  verbs: [get, create, patch, delete]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [brink-ca, brink-gateway-tls]
  verbs: [patch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [brink-gateway]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: brink-operator
  namespace: brink-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: brink-operator}
subjects:
- {kind: ServiceAccount, name: brink-operator, namespace: brink-system}
