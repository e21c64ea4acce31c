"""What a limit is, and the pure decision. No I/O; time is an argument, in Unix microseconds."""
