"""The searches that draw no random numbers: FFX, PGE and power sums."""
