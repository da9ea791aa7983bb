"""What is secret, stored or claimed: keys, codewords, records and verdicts."""
