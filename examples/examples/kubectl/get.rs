//! Lists and watches the metadata of any kind.

use std::io;

use anyhow::{Context, bail};
use clap::ValueEnum;
use futures::TryStreamExt;
use kube_client::{
    Api, Client, Discovery, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PartialObjectMeta, WatchEvent, WatchParams},
    discovery::Scope,
};

#[derive(clap::Args)]
pub(crate) struct Get {
    /// A kind, plural or short name, such as `Pod`, `deployments.apps` or `cm`.
    kind: String,
    /// The namespace, if not that of the context.
    #[arg(short, long)]
    namespace: Option<String>,
    /// Looks in every namespace.
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// A label selector, such as `app=cart,tier!=edge`.
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Goes on to print each change.
    #[arg(short, long)]
    watch: bool,
    /// What to print of each object.
    #[arg(short, long, value_enum, default_value_t = Output::Name)]
    output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    /// Its kind and name, as `kubectl get -o name` prints them.
    Name,
    /// Its metadata, as one line of JSON.
    Json,
}

impl Output {
    fn of(self, kind: &ApiResource, object: &PartialObjectMeta) -> anyhow::Result<String> {
        let qualified = format!("{}.{}", kind.kind.to_lowercase(), kind.group);
        Ok(match self {
            Self::Name => format!("{}/{}", qualified.trim_end_matches('.'), object.name_any()),
            Self::Json => serde_json::to_string(&object.metadata)?,
        })
    }
}

pub(crate) async fn run(
    args: Get,
    client: Client,
    print: impl Fn(String) -> io::Result<()>,
) -> anyhow::Result<()> {
    let discovery = Discovery::new(client.clone()).run_aggregated().await?;
    for failure in discovery.failures() {
        eprintln!("skipping {}: {}", failure.group_version.api_version(), failure.error);
    }
    let (kind, capabilities) = discovery
        .resolve_name(&args.kind)
        .with_context(|| format!("the server has no kind {:?}", args.kind))?;
    let namespace = args.namespace.as_deref().unwrap_or(client.default_namespace());
    let namespace = (capabilities.scope == Scope::Namespaced && !args.all_namespaces).then_some(namespace);
    let api =
        Api::<DynamicObject>::in_scope(client.clone(), namespace, &kind).metadata().without_managed_fields();

    let list = api.list(&ListParams { label_selector: args.selector.clone(), ..Default::default() }).await?;
    for object in &list {
        print(format!("{}{}", if args.watch { "ADDED " } else { "" }, args.output.of(&kind, object)?))?;
    }
    if !args.watch {
        return Ok(());
    }

    // The server ends each watch after a few minutes, and the next one resumes from the last version seen.
    let params = WatchParams { label_selector: args.selector, ..Default::default() };
    let mut version = list.metadata.resource_version.unwrap_or_default();
    loop {
        let mut events = api.watch(&params, &version).await?;
        while let Some(event) = events.try_next().await? {
            let (change, object) = match event {
                WatchEvent::Added(object) => ("ADDED", object),
                WatchEvent::Modified(object) => ("MODIFIED", object),
                WatchEvent::Deleted(object) => ("DELETED", object),
                WatchEvent::Bookmark(bookmark) => {
                    version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => bail!("the server ended the watch: {status}"),
            };
            print(format!("{change} {}", args.output.of(&kind, &object)?))?;
            version = object.metadata.resource_version.unwrap_or(version);
        }
    }
}
