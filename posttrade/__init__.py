"""Post-trade processing: the ledger, the leaderboard, and both ends of Kafka."""
