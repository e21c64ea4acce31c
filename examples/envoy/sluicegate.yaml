envoy:
  config_dir: ratelimit
