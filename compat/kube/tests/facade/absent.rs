//! The public paths of kube 5.3 that the facade lacks. A module stands for all that is in it.

const ABSENT: &[&str] = &[
    "client::OAuthError",
    "client::oidc_errors",
    "config::LoadDataError",
    "config::NoProxyError",
    "core::api_version_from_group_version",
    "core::cel::kube_cel",
    "core::cel::merge_properties",
    "core::cel::merge_strategy",
    "core::cel::merge_strategy_property",
    "core::cel::validate",
    "core::cel::validate_cel",
    "core::cel::validate_cel_schema",
    "core::cel::validate_cel_update",
    "core::cel::validate_property",
    "core::kubelet_debug",
    "core::merge_properties",
    "core::merge_strategy",
    "core::merge_strategy_property",
    "core::validate",
    "core::validate_property",
    "runtime::applier",
    "runtime::controller::applier",
    "runtime::controller::trigger_with",
    "runtime::events::Reference",
    "runtime::scheduler",
    "runtime::utils::CancelableJoinHandle",
    "runtime::utils::EventModify",
    "runtime::utils::PredicateFilter",
    "runtime::utils::ResetTimerBackoff",
    "runtime::watcher::ExponentialBackoff",
];

#[test]
fn the_manual_names_each_path_that_is_absent() {
    let manual = include_str!("../../../../docs/migrating.md");
    let (_, section) = manual.split_once("## What does not build").unwrap();
    let words: Vec<&str> = section.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
    for path in ABSENT {
        assert!(words.contains(&path.rsplit("::").next().unwrap()), "{path}");
    }
}
