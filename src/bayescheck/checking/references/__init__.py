"""What draws are held against: exact, hand-written or estimated."""
