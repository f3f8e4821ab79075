"""A stand-in for the apiservers of many clusters, which stores what it is sent and runs in a process of its own."""
