{{- define "gputally.name" -}}
{{- ternary .Release.Name (printf "%s-gputally" .Release.Name) (contains "gputally" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{/* Takes the chart's context and a component. */}}
{{- define "gputally.labels" -}}
{app.kubernetes.io/name: gputally, app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}, app.kubernetes.io/component: {{ last . }}}
{{- end -}}

{{- define "gputally.tokens" -}}
{{- .Values.tokensSecret | default (printf "%s-tokens" (include "gputally.name" .)) -}}
{{- end -}}

{{/* The keys of the tokens' Secret, each of which is named after its role. */}}
{{- define "gputally.roles" -}}
{{- if .Values.tokensSecret -}}
{{- toYaml .Values.tokensSecretRoles -}}
{{- else -}}
[admin, ingest, viewer, agent, steps]
{{- end -}}
{{- end -}}

{{- define "gputally.agentRole" -}}
{{- ternary "agent" "ingest" (include "gputally.roles" . | fromYamlArray | has "agent") -}}
{{- end -}}

{{- define "gputally.host" -}}
{{- include "gputally.name" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "gputally.scheme" -}}
{{- ternary "http" "https" (empty .Values.server.tlsSecret) -}}
{{- end -}}

{{- define "gputally.config" -}}
{{- $server := .Values.server -}}
{{- $config := deepCopy $server.config -}}
{{- $tokens := list -}}
{{- range include "gputally.roles" . | fromYamlArray -}}
{{- $tokens = append $tokens (dict "file" (printf "../tokens/%s" .) "role" .) -}}
{{- end -}}
{{- $_ := set $config "tokens" (concat $tokens ($config.tokens | default list)) -}}
{{- if $server.follow -}}
{{- $_ := set $config "clusters" (append ($config.clusters | default list) (dict "scheduler" "kubernetes" "name" $server.cluster)) -}}
{{- end -}}
{{- if $server.prices -}}
{{- $_ := set $config "prices" "prices.yaml" -}}
{{- end -}}
{{- if $server.tlsSecret -}}
{{- $_ := set $config "tls" (dict "cert_file" "../tls/tls.crt" "key_file" "../tls/tls.key") -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}
