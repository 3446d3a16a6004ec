//! Typed admission: the program's handlers, and the way from a review to them and back.

mod decision;
mod handlers;
mod hook;
mod patch;
mod review;

pub use self::{
    decision::Admission,
    handlers::{Defaulter, DeleteValidator, Validator},
    hook::Hook,
};
pub(super) use self::{hook::Phase, review::answer};
