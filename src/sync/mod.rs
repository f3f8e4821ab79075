//! Mirrors tokens from the management cluster.
