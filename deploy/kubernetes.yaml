# The accounts that Dagster and the ranks run under. values.yaml has Dagster itself. See docs/deployment.md.
apiVersion: v1
kind: Namespace
metadata:
  name: rec-pipeline
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: ranks, namespace: rec-pipeline}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: dagster, namespace: rec-pipeline}
---
# All that the Kubernetes launcher needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: launcher, namespace: rec-pipeline}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [services], verbs: [create]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: launcher, namespace: rec-pipeline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: launcher}
subjects:
  - {kind: ServiceAccount, name: dagster, namespace: rec-pipeline}
