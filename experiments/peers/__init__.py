"""cfnumba against its peers, on the ML-1M split. `make bench` installs them and runs this."""
