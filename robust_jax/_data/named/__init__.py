"""The data sets that have a name. Only this folder reaches the network for data."""
