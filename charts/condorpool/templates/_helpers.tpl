{{/* The name of the operator's objects. */}}
{{- define "condorpool.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}-operator
{{- end }}

{{/* The same for objects outside the release's namespace, where releases may share a name. */}}
{{- define "condorpool.globalName" -}}
{{ include "condorpool.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "condorpool.selector" -}}
app.kubernetes.io/name: condorpool-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "condorpool.labels" -}}
{{ include "condorpool.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list of an image's values and the chart. */}}
{{- define "condorpool.image" -}}
{{ (first .).repository }}:{{ (first .).tag | default (last .).AppVersion }}
{{- end }}
