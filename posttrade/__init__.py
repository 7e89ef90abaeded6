"""What follows a trade: Kafka, the ledger and the leaderboard. It is internal."""
