//! What the processes of a run, and of one attempt, have in common.

pub mod budget;
pub mod outage;
mod run;

pub use budget::Meter;
pub use run::{RunContext, base_policy};
