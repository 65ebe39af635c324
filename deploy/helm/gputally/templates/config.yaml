apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gputally.name" . }}
  labels: {{ include "gputally.labels" (list . "server") }}
data:
  gputally.yaml: |
    {{- include "gputally.config" . | nindent 4 }}
  {{- with .Values.server.prices }}
  prices.yaml: |
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if not .Values.tokensSecret }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace (include "gputally.tokens" .)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "gputally.tokens" . }}
  labels: {{ include "gputally.labels" (list . "server") }}
data:
  {{- range include "gputally.roles" . | fromYamlArray }}
  {{ . }}: {{ get $earlier . | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
{{- end }}
