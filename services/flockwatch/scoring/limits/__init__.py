"""The `limits` channel: published limits and the autopilot's own warnings. It needs no baseline."""
