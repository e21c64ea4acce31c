import subprocess


def refused_start(replica):
    """The one line with which the replica declines to start."""
    result = subprocess.run(replica.command, env=replica.env, capture_output=True, timeout=30)
    (line,) = result.stderr.decode().splitlines()
    assert result.returncode == 2
    return line
