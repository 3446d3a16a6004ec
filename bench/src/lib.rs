//! What the benchmark shares with the programs that it measures.

pub mod custom;
pub mod digest;
pub mod job;
pub mod meter;
pub mod operation;
pub mod touch;
