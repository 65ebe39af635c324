{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $labels := include "gputally.labels" (list . "agent") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gputally.name" . }}-agent
  labels: {{ $labels }}
spec:
  selector:
    matchLabels: {{ $labels }}
  updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}
  template:
    metadata:
      labels: {{ $labels }}
    spec:
      # It asks nothing of the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostPID: true
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $agent.nodeSelector }}
      tolerations: {{ toJson $agent.tolerations }}
      {{- with $agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: agent
          image: {{ .Values.image | quote }}
          args: [agent, --host-root=/host, --data=/spool, --log-format=json, "--period={{ $agent.period }}"]
          env:
            - {name: GPUTALLY_AGENT_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GPUTALLY_SERVER, value: "{{ include "gputally.scheme" . }}://{{ include "gputally.host" . }}:8231"}
            - {name: GPUTALLY_TOKEN, valueFrom: {secretKeyRef: {name: {{ include "gputally.tokens" . | quote }}, key: {{ include "gputally.agentRole" . }}}}}
            # It sees every GPU, and holds none.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- if .Values.server.tlsSecret }}
            - {name: SSL_CERT_DIR, value: "/etc/ssl/certs:/etc/gputally/ca"}
            {{- end }}
          resources: {{ toJson $agent.resources }}
          # No capability alone opens /dev/kmsg, where Xids are.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          {{- $ofHost := dict "proc" "/proc" "sys" "/sys" "kmsg" "/dev/kmsg" "pod-logs" "/var/log/pods" "pod-resources" "/var/lib/kubelet/pod-resources" }}
          volumeMounts:
            - {name: spool, mountPath: /spool}
            {{- range $volume, $path := $ofHost }}
            - {name: {{ $volume }}, mountPath: /host{{ $path }}, readOnly: true}
            {{- end }}
            {{- if .Values.server.tlsSecret }}
            - {name: ca, mountPath: /etc/gputally/ca, readOnly: true}
            {{- end }}
      volumes:
        - {name: spool, hostPath: {path: "/var/lib/gputally-agent/{{ .Release.Namespace }}-{{ .Release.Name }}", type: DirectoryOrCreate}}
        {{- range $volume, $path := set $ofHost "pod-resources" $agent.podResourcesPath }}
        - {name: {{ $volume }}, hostPath: {path: {{ quote $path }}}}
        {{- end }}
        {{- with .Values.server.tlsSecret }}
        - {name: ca, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
        {{- end }}
{{- end }}
