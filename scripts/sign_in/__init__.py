"""The parts of scripts/e2e-sign-in. Like `lab`, which it builds on, it needs only Python's standard library."""
