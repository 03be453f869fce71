# Four Pods in two segments, which start together. With racks of 18 nodes, segment-size would be "18".
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    metadata:
      annotations:
        dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
        cliquet.dev/segment-size: "2"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: worker
          image: lab.test/busybox:1
          command: [sh, -c, 'echo "rank $RANK of segment $SEGMENT"; exec sleep 3600']
          env:
            - name: SEGMENT
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['status.cliquet.dev/segment']"}}
            - name: RANK
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['status.cliquet.dev/segment-rank']"}}
          resources:
            limits: {nvidia.com/gpu: 4}
