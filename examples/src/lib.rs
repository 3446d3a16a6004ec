//! Compiles the Rust examples of the README and the manual, as doctests.

#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(#[doc = include_str!(concat!("../../", $path))] mod $name {})*
    };
}

pages! {
    readme: "README.md",
    children: "docs/children.md",
    client: "docs/client.md",
    clusters: "docs/clusters.md",
    controllers: "docs/controllers.md",
    custom_resources: "docs/custom-resources.md",
    deploying: "docs/deploying.md",
    metadata_and_memory: "docs/metadata-and-memory.md",
    migrating: "docs/migrating.md",
    observability: "docs/observability.md",
    operators: "docs/operators.md",
    scaling: "docs/scaling.md",
    settings: "docs/settings.md",
    testing: "docs/testing.md",
    upgrading: "docs/upgrading.md",
    webhooks: "docs/webhooks.md",
}
