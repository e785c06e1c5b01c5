{{- if and .Values.rbac.aggregate (not .Values.watchNamespaces) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "condorpool.globalName" . }}-view
  labels:
    {{- include "condorpool.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [condorpool.dev]
    resources: [condorpools, condorpools/status, condorpools/scale]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "condorpool.globalName" . }}-edit
  labels:
    {{- include "condorpool.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [condorpool.dev]
    resources: [condorpools, condorpools/scale]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
