"""The simulated operating system: time, processes, threads, sockets, gRPC and disks."""
