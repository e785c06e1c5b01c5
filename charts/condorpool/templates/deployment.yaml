{{- $secrets := list }}
{{- range .Values.imagePullSecrets }}{{ $secrets = append $secrets .name }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "condorpool.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "condorpool.labels" . | nindent 4 }}
spec:
  # Never two operators at once. Pools run on while there is none.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "condorpool.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "condorpool.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "condorpool.name" . }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "condorpool.image" (list .Values.image .Chart) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [python, -m, condorpool_operator]
          env:
            - name: CONDORPOOL_IMAGE
              value: {{ include "condorpool.image" (list .Values.poolImage .Chart) | quote }}
            - name: CONDORPOOL_IMAGE_PULL_POLICY
              value: {{ .Values.poolImage.pullPolicy }}
            - name: CONDORPOOL_IMAGE_PULL_SECRETS
              value: {{ join "," $secrets | quote }}
            - name: CONDORPOOL_NAMESPACES
              value: {{ join "," .Values.watchNamespaces | quote }}
            - name: CONDORPOOL_LOG_FORMAT
              value: {{ .Values.logFormat }}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: health, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
