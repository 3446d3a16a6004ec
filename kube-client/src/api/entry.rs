//! Reads an object, edits or creates it locally, and writes it back.

use kube_core::edit;
use serde::{Serialize, de::DeserializeOwned};

use super::{Api, Built, Frame, GetParams, PostParams, Resource, to_json, verbs::found};
use crate::{Error, Result};

impl<K: Resource + DeserializeOwned> Api<K> {
    /// Reads the object of this name, if there is one, for editing. Nothing is written before
    /// [`OccupiedEntry::commit`].
    ///
    /// ```no_run
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use kube_client::{Api, ResourceExt};
    /// # async fn example(maps: Api<ConfigMap>) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut entry = maps.entry("limits").await?.or_insert(ConfigMap::default);
    /// entry.get_mut().labels_mut().insert("tier".into(), "edge".into());
    /// entry.commit(&Default::default()).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn entry<'a>(&'a self, name: &'a str) -> Result<Entry<'a, K>> {
        Ok(match found(self.object_with_json(self.request.get(name, &GetParams::default())).await)? {
            Some((object, json)) => Entry::Occupied(OccupiedEntry {
                api: self,
                name,
                object,
                stored: Some(json),
                is_edited: false,
            }),
            None => Entry::Vacant(VacantEntry { api: self, name }),
        })
    }

    /// The whole object as JSON, whatever part of it a `K` holds.
    async fn object_with_json(&self, request: Built) -> Result<(K, Frame<K>)> {
        let reply = self.client.reply(self.validated(request)?).await;
        let mut json = reply.map_err(|error| self.name_unserved_kind(error, ""))?.frame(self.codec).await?;
        Ok((json.build()?, json))
    }
}

/// A name that may or may not have an object.
#[derive(Debug)]
pub enum Entry<'a, K> {
    /// It has one.
    Occupied(OccupiedEntry<'a, K>),
    /// It has none.
    Vacant(VacantEntry<'a, K>),
}

impl<'a, K> Entry<'a, K> {
    /// The object, if there is one.
    pub fn get(&self) -> Option<&K> {
        if let Self::Occupied(entry) = self { Some(entry.get()) } else { None }
    }

    /// The object, if there is one, for editing.
    pub fn get_mut(&mut self) -> Option<&mut K> {
        if let Self::Occupied(entry) = self { Some(entry.get_mut()) } else { None }
    }

    /// Edits the object, if there is one.
    #[must_use]
    pub fn and_modify(mut self, edit: impl FnOnce(&mut K)) -> Self {
        if let Some(object) = self.get_mut() {
            edit(object);
        }
        self
    }

    /// Makes an object if there is none.
    pub fn or_insert(self, make: impl FnOnce() -> K) -> OccupiedEntry<'a, K> {
        match self {
            Self::Occupied(entry) => entry,
            Self::Vacant(entry) => entry.insert(make()),
        }
    }
}

/// A name that has no object.
#[derive(Debug)]
pub struct VacantEntry<'a, K> {
    api: &'a Api<K>,
    name: &'a str,
}

impl<'a, K> VacantEntry<'a, K> {
    /// Sets the object that a commit will create.
    pub fn insert(self, object: K) -> OccupiedEntry<'a, K> {
        OccupiedEntry { api: self.api, name: self.name, object, stored: None, is_edited: true }
    }
}

/// An object that was read from the server, or is yet to be created there.
#[derive(Debug)]
pub struct OccupiedEntry<'a, K> {
    api: &'a Api<K>,
    name: &'a str,
    object: K,
    /// What the server last sent, with the fields that a `K` lacks. `None` for a new object.
    stored: Option<Frame<K>>,
    is_edited: bool,
}

impl<K> OccupiedEntry<'_, K> {
    /// The object.
    pub fn get(&self) -> &K {
        &self.object
    }

    /// The object, for editing. The next commit writes it.
    pub fn get_mut(&mut self) -> &mut K {
        self.is_edited = true;
        &mut self.object
    }

    /// Edits the object.
    #[must_use]
    pub fn and_modify(mut self, edit: impl FnOnce(&mut K)) -> Self {
        edit(self.get_mut());
        self
    }

    /// Takes the object, without writing it.
    pub fn into_object(self) -> K {
        self.object
    }

    /// Fills in a missing name and namespace, and checks that the object belongs to this entry.
    pub fn validate(&mut self) -> Result<(), CommitValidationError>
    where
        K: Resource,
    {
        let meta = self.object.meta_mut();
        if meta.name.is_none() && meta.generate_name.is_some() {
            return Err(CommitValidationError::GenerateName);
        }
        let name = meta.name.get_or_insert_with(|| self.name.to_owned());
        if name != self.name {
            return Err(CommitValidationError::NameMismatch {
                object_name: name.clone(),
                expected: self.name.to_owned(),
            });
        }
        let expected = self.api.namespace.clone();
        if meta.namespace.is_some() && meta.namespace != expected {
            return Err(CommitValidationError::NamespaceMismatch {
                object_namespace: meta.namespace.clone(),
                expected,
            });
        }
        meta.namespace = expected;
        Ok(())
    }

    /// Creates the object if it is new, or replaces it if it was edited, and keeps the server's answer. Fields that
    /// `K` lacks stay as they are.
    ///
    /// If someone else wrote it first, the error is a conflict: start again from [`Api::entry`]. A dry run leaves
    /// the entry as it is, so a real commit can follow.
    pub async fn commit(&mut self, params: &PostParams) -> Result<(), CommitError>
    where
        K: Resource + Serialize + DeserializeOwned,
    {
        self.validate()?;
        if !self.is_edited {
            return Ok(());
        }
        let (object, json) = self.write(params).await.map_err(CommitError::Save)?;
        if !params.dry_run {
            (self.object, self.stored, self.is_edited) = (object, Some(json), false);
        }
        Ok(())
    }

    async fn write(&mut self, params: &PostParams) -> Result<(K, Frame<K>)>
    where
        K: Resource + Serialize + DeserializeOwned,
    {
        let after = to_json(&self.object)?;
        let Some(stored) = &mut self.stored else {
            return self.api.object_with_json(self.api.request.create(params, after)).await;
        };
        // By way of text, since `to_value` would widen an `f32`.
        let parse = |json: &[u8]| serde_json::from_slice(json).map_err(Error::SerdeError);
        let before = parse(&to_json(&stored.build()?)?)?;
        let edited = edit::apply(&stored.to_json()?, &before, &parse(&after)?);
        self.api.object_with_json(self.api.request.replace(self.name, params, to_json(&edited)?)).await
    }
}

/// Why a commit failed. The entry keeps its edits.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CommitError {
    /// The object does not belong to the entry.
    #[error("cannot commit the entry: {0}")]
    Validate(#[from] CommitValidationError),
    /// The write failed.
    #[error("cannot commit the entry: {0}")]
    Save(#[source] Error),
}

/// How an object differs from its entry.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CommitValidationError {
    /// It has another name.
    #[error("the object is named {object_name:?}, not {expected:?}")]
    NameMismatch {
        /// The object's name.
        object_name: String,
        /// The entry's name.
        expected: String,
    },
    /// It has another namespace.
    #[error("the object's namespace is {object_namespace:?}, not {expected:?}")]
    NamespaceMismatch {
        /// The object's namespace.
        object_namespace: Option<String>,
        /// The namespace of the [`Api`].
        expected: Option<String>,
    },
    /// It asks the server to choose a name.
    #[error("the object has a generateName, but an entry's name is fixed")]
    GenerateName,
}
