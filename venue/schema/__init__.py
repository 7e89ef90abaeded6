"""The records that the venue reads and writes: commands, events, reads and snapshot rows."""
