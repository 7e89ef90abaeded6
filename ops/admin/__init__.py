"""An operator's tasks: backups, membership, resharding and dumping journals."""
