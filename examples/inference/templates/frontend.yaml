# It has no index, so Cliquet leaves it alone.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-frontend
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}-frontend}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-frontend}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: router
          image: {{ quote .Values.image }}
          command: [sleep, infinity]
