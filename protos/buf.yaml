version: v2
lint:
  use: [STANDARD, COMMENT_RPC, COMMENT_SERVICE, COMMENT_MESSAGE, COMMENT_FIELD]
  # Callers type these names: sluicegate.v1.Throttle/Acquire.
  except: [SERVICE_SUFFIX]
