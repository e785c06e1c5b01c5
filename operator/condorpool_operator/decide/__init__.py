"""What the operator should do, as pure functions of what it sees. Time is an argument."""
