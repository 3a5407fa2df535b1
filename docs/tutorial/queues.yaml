partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: batch
            resources:
              max: {vcore: 8}
          - name: research
