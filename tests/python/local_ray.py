"""Keeping a test's Ray to this machine."""

import os


def local_environment(home):
    """Without a cluster configuration in its home folder, Ray asks the network which cloud it is in."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    only_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    return os.environ | only_loopback | {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0"}
