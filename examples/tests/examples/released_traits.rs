//! Auto traits that released types have, and that a new private field could take away unnoticed.

use std::{
    convert::Infallible,
    panic::{RefUnwindSafe, UnwindSafe, catch_unwind},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube_runtime::{controller, reflector};

const fn is_unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}

const _: () = is_unwind_safe::<reflector::Store<ConfigMap>>();
const _: () = is_unwind_safe::<controller::RunnerError>();
const _: () = is_unwind_safe::<controller::Error<Infallible, Infallible>>();

#[test]
fn a_store_can_be_read_inside_catch_unwind() {
    let (store, _writer) = reflector::store::<ConfigMap>();
    assert_eq!(catch_unwind(|| store.len()).ok(), Some(0));
}
