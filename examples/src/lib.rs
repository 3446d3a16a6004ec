//! The demo, an operator for a fleet, and short examples.
