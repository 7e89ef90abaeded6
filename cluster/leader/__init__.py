"""What only the leader does: sequencing requests, answering reads, and changing members."""
