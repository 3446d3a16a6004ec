//! Typed admission: the program's handlers, and the way from a review to them and back.

mod caches;
mod decision;
mod handlers;
mod hook;
mod review;
mod scale;

pub(super) use self::{caches::SharedCache, hook::Phase, review::answer};
pub use self::{
    decision::Admission,
    handlers::{Defaulter, DeleteValidator, Validator},
    hook::Hook,
};
