{{/* The Grafana dashboard: the panels of files/panels.yaml, three to a row. */}}
{{- define "condorpool.dashboard" -}}
{{- $source := dict "type" "prometheus" "uid" "${source}" | toJson -}}
uid: condorpool
title: condorpool
schemaVersion: 39
refresh: 30s
time: {from: now-3h, to: now}
templating:
  list:
    - {name: source, type: datasource, query: prometheus}
    - name: namespace
      type: query
      datasource: {{ $source }}
      query: label_values(condorpool_ready, namespace)
      refresh: 2
    - name: pool
      type: query
      datasource: {{ $source }}
      query: label_values(condorpool_ready{namespace="$namespace"}, pool)
      refresh: 2
panels:
{{- range $index, $panel := .Files.Get "files/panels.yaml" | fromYamlArray }}
  - id: {{ add1 $index }}
    type: timeseries
    title: {{ quote $panel.title }}
    datasource: {{ $source }}
    gridPos: {"w": 8, "h": 8, "x": {{ mul 8 (mod $index 3) }}, "y": {{ mul 8 (div $index 3) }}}
    fieldConfig:
      defaults: {unit: {{ $panel.unit | default "short" }}, min: 0}
    targets:
    {{- range $number, $legend := keys $panel.series | sortAlpha }}
      - refId: Q{{ $number }}
        legendFormat: {{ quote $legend }}
        expr: {{ get $panel.series $legend | replace "POOL" `namespace="$namespace", pool="$pool"` | quote }}
    {{- end }}
{{- end }}
{{- end }}
