partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: services
          - name: batch
            queues:
              - name: etl
              - name: reports
          - name: ml
            resources:
              max: {nvidia.com/gpu: 12}
