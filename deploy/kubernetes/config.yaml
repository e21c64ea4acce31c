apiVersion: v1
kind: ConfigMap
metadata:
  name: sluicegate
data:
  sluicegate.yaml: |
    defaults:
      limits: {burst: 60/1m, sustained: 1000/24h}
    tokens:
      - {file: /run/secrets/sluicegate/caller}
      - {file: /run/secrets/sluicegate/admin, role: admin}
