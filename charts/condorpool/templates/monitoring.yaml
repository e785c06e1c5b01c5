{{- if .Values.monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "condorpool.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "condorpool.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "condorpool.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.monitoring.podMonitor.interval }}
      # The operator reports for every pool, so `namespace` is the pool's and not its own.
      honorLabels: true
{{- end }}
{{- if .Values.monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "condorpool.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "condorpool.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "condorpool.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "condorpool.labels" . | fromYaml) .Values.monitoring.dashboard.labels | toYaml | nindent 4 }}
data:
  condorpool.json: {{ include "condorpool.dashboard" . | fromYaml | toJson | quote }}
{{- end }}
