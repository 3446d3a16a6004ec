//! Builds the HTTP request for each verb.

use http::{
    Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::Serialize;

pub use crate::request_error::Error;
use crate::{
    params::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Query, WatchParams},
    path,
};

pub(crate) type Built = Result<http::Request<Vec<u8>>, Error>;

/// What a request addresses, below the collection's path.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Collection,
    Object(&'a str),
    Subresource { name: &'a str, subresource: &'a str },
}

/// The forms of a reply that has metadata alone. Only the `Accept` header sets such a request apart.
#[derive(Clone, Copy)]
enum MetadataForm {
    Object,
    List,
}

impl MetadataForm {
    fn set_accept(self, mut request: http::Request<Vec<u8>>) -> http::Request<Vec<u8>> {
        let accept = match self {
            Self::Object => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            Self::List => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        };
        request.headers_mut().insert(ACCEPT, http::HeaderValue::from_static(accept));
        request
    }
}

/// Builds requests for one collection and the objects in it.
///
/// Names stay names. They are percent-encoded, and one that is empty, `.` or `..`, or holds `/` or `%`, is
/// refused. The same goes for the namespace, and for each segment of a subresource's path, such as
/// `proxy/stats/summary`.
#[derive(Clone, Debug)]
pub struct Request {
    /// The collection's path, as [`Resource::url_path`](crate::Resource::url_path) gives it.
    pub url_path: String,
}

impl Request {
    /// A builder for the collection at this path.
    pub fn new<S: Into<String>>(url_path: S) -> Self {
        Self { url_path: url_path.into() }
    }

    /// The same collection in another namespace, or in all. `has_namespace` says whether the path names one now.
    #[doc(hidden)]
    pub fn moved(&self, has_namespace: bool, namespace: Option<&str>) -> Self {
        let (parent, plural) = self.url_path.rsplit_once('/').unwrap_or_default();
        let version = if has_namespace { parent.rsplitn(3, '/').last().unwrap_or_default() } else { parent };
        let within = namespace.map(|name| format!("/namespaces/{}", path::encode(name))).unwrap_or_default();
        Self::new(format!("{version}{within}/{plural}"))
    }

    /// Reads one object.
    pub fn get(&self, name: &str, params: &GetParams) -> Built {
        self.read(Target::Object(name), params.query().as_ref())
    }

    /// Reads the collection, or one page of it.
    pub fn list(&self, params: &ListParams) -> Built {
        self.read(Target::Collection, Some(&params.query()?))
    }

    /// Follows the changes after `version`. An empty version begins with an event for each object that exists.
    pub fn watch(&self, params: &WatchParams, version: &str) -> Built {
        self.read(Target::Collection, Some(&params.query(version)?))
    }

    /// Creates the object whose JSON is `data`.
    pub fn create(&self, params: &PostParams, data: Vec<u8>) -> Built {
        self.write(Method::POST, Target::Collection, &params.query()?, data)
    }

    /// Replaces an object with the JSON in `data`.
    pub fn replace(&self, name: &str, params: &PostParams, data: Vec<u8>) -> Built {
        self.write(Method::PUT, Target::Object(name), &params.query()?, data)
    }

    /// Changes part of an object.
    pub fn patch<P: Serialize>(&self, name: &str, params: &PatchParams, patch: &Patch<P>) -> Built {
        self.patch_target(Target::Object(name), params, patch)
    }

    /// Deletes one object.
    pub fn delete(&self, name: &str, params: &DeleteParams) -> Built {
        self.write(Method::DELETE, Target::Object(name), &Query::default(), to_json(params)?)
    }

    /// Deletes every object that `selection` would list.
    pub fn delete_collection(&self, params: &DeleteParams, selection: &ListParams) -> Built {
        self.write(Method::DELETE, Target::Collection, &selection.query()?, to_json(params)?)
    }

    /// Like [`get`](Self::get), and asks for the metadata alone.
    pub fn get_metadata(&self, name: &str, params: &GetParams) -> Built {
        self.get(name, params).map(|request| MetadataForm::Object.set_accept(request))
    }

    /// Like [`list`](Self::list), and asks for the metadata alone.
    pub fn list_metadata(&self, params: &ListParams) -> Built {
        self.list(params).map(|request| MetadataForm::List.set_accept(request))
    }

    /// Like [`watch`](Self::watch), and asks for the metadata alone.
    pub fn watch_metadata(&self, params: &WatchParams, version: &str) -> Built {
        self.watch(params, version).map(|request| MetadataForm::Object.set_accept(request))
    }

    /// Like [`patch`](Self::patch), and asks for the metadata alone in reply. The patch may change any field.
    pub fn patch_metadata<P: Serialize>(&self, name: &str, params: &PatchParams, patch: &Patch<P>) -> Built {
        self.patch(name, params, patch).map(|request| MetadataForm::Object.set_accept(request))
    }

    pub(crate) fn read(&self, target: Target<'_>, query: Option<&Query>) -> Built {
        self.start(Method::GET, target, query)?.body(Vec::new()).map_err(Error::BuildRequest)
    }

    pub(crate) fn write(&self, method: Method, target: Target<'_>, query: &Query, json: Vec<u8>) -> Built {
        let request = self.start(method, target, Some(query))?;
        request.header(CONTENT_TYPE, "application/json").body(json).map_err(Error::BuildRequest)
    }

    pub(crate) fn patch_target<P: Serialize>(
        &self,
        target: Target<'_>,
        params: &PatchParams,
        patch: &Patch<P>,
    ) -> Built {
        let request = self.start(Method::PATCH, target, Some(&params.query(patch)?))?;
        let (media_type, body) = patch.encode()?;
        request.header(CONTENT_TYPE, media_type).body(body).map_err(Error::BuildRequest)
    }

    fn start(
        &self,
        method: Method,
        target: Target<'_>,
        query: Option<&Query>,
    ) -> Result<http::request::Builder, Error> {
        path::check_collection(&self.url_path)?;
        let mut uri = self.url_path.clone();
        let mut push_segment = |what, segment| {
            path::check_segment(what, segment)?;
            uri.push('/');
            uri.extend(path::encode(segment));
            Ok(())
        };
        match target {
            Target::Collection => {}
            Target::Object(name) => push_segment("name", name)?,
            Target::Subresource { name, subresource } => {
                push_segment("name", name)?;
                for segment in subresource.split('/') {
                    push_segment("subresource's segment", segment)?;
                }
            }
        }
        if let Some(query) = query {
            uri.push('?');
            uri.push_str(query.as_str());
        }
        Ok(http::Request::builder().method(method).uri(uri))
    }
}

pub(crate) fn to_json(body: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(body).map_err(Error::SerializeBody)
}
