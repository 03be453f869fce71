# One domain of a master and three workers. With schedulerName: volcano, Volcano places them.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: tasks
spec:
  minAvailable: 4
  tasks:
    - name: master
      replicas: 1
      template: &template
        metadata:
          annotations:
            dra.nvcf.nvidia.io/required-nvlink-domain-index: "0"
            cliquet.dev/domain-scope: workload
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: lab.test/busybox:1
              command: [sleep, infinity]
              resources:
                limits: {nvidia.com/gpu: 4}
    - name: worker
      replicas: 3
      template: *template
