# Lets the Kubernetes user alice@example.org use the pool `demo` as its user `alice`,
# who must be listed in the pool's spec.users.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: demo-as-alice
rules:
  - apiGroups: [condorpool.dev]
    resources: [condorpools]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [demo-user-alice]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: demo-as-alice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: demo-as-alice}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: alice@example.org}
