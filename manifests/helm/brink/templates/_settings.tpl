{{/* What generated/ includes: the values, in the form that `brink install` gives its flags. */}}

{{- define "brink.image" -}}
{{- $why := "No image of brink is published: push both, and set image.prefix and image.tag." -}}
{{ printf "%s/%s:%s" (required $why .image.prefix) .name (required $why .image.tag) | quote }}
{{- end }}

{{- define "brink.operatorImage" -}}
{{ include "brink.image" (dict "name" "brink-operator" "image" .Values.image) }}
{{- end }}

{{- define "brink.agentImage" -}}
{{ include "brink.image" (dict "name" "brink-agent" "image" .Values.image) }}
{{- end }}

{{- define "brink.pullSecrets" -}}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
{{- range . }}
- name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "brink.gatewayReplicas" -}}
{{ .Values.gatewayReplicas | default 2 }}
{{- end }}

{{- define "brink.serviceType" -}}
{{ .Values.gatewayService.type }}
{{- end }}

{{- define "brink.serviceAnnotations" -}}
{{- with .Values.gatewayService.annotations }}
annotations:
{{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "brink.operatorFlags" -}}
{{- $flags := list }}
{{- with .Values.gatewayUrl }}{{ $flags = append $flags (print "--gateway-url=" .) }}{{ end }}
{{- range .Values.gatewayNames }}{{ $flags = append $flags (print "--gateway-name=" .) }}{{ end }}
{{- with .Values.stateDir }}{{ $flags = append $flags (print "--state-dir=" .) }}{{ end }}
{{- if kindIs "slice" .Values.tolerations }}
{{- $flags = append $flags (print "--tolerations=" (toJson .Values.tolerations)) }}
{{- end }}
{{- with .Values.agentPriorityClass }}{{ $flags = append $flags (print "--agent-priority-class=" .) }}{{ end }}
{{- with .Values.holderPriorityClass }}{{ $flags = append $flags (print "--holder-priority-class=" .) }}{{ end }}
{{- range .Values.imagePullSecrets }}{{ $flags = append $flags (print "--image-pull-secret=" .) }}{{ end }}
{{- with .Values.registrySecret }}{{ $flags = append $flags (print "--registry-secret=" .) }}{{ end }}
{{- range $name, $value := .Values.host }}
{{- if kindIs "bool" $value }}
{{- if $value }}{{ $flags = append $flags (print "--" (kebabcase $name)) }}{{ end }}
{{- else if kindIs "slice" $value }}
{{- range $value }}{{ $flags = append $flags (printf "--%s=%s" (kebabcase $name) .) }}{{ end }}
{{- else if not (kindIs "invalid" $value) }}
{{- $flags = append $flags (printf "--%s=%v" (kebabcase $name) $value) }}
{{- end }}
{{- end }}
{{- /* The kubelet expands $(NAME) in arguments, and reads $$ as $. */}}
{{- range $flags }}
- {{ replace "$" "$$" . | quote }}
{{- end }}
{{- end }}
