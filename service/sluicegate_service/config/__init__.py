"""From the YAML file, the environment and flags to settings and limits."""
