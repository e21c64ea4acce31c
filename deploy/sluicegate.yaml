defaults:
  limits: {burst: 60/1m, sustained: 1000/24h}
tokens:
  - {env: SLUICEGATE_TOKEN}
  - {env: SLUICEGATE_ADMIN_TOKEN, role: admin}
