"""The ways in. Each translates a call, asks the engine, and translates the answer back."""
