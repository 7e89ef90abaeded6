"""What a shard holds in memory: its instruments, accounts, orders and timers."""
