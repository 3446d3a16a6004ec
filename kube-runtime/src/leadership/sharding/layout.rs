//! Which bucket an object is in, and what the Leases are called.
//!
//! All of this is a stored format: replicas of different releases work side by side on it.

use ring::digest::{SHA256, digest};

use crate::{clusters::Cluster, object::ObjectKey};

const MEMBER_ID_DIGITS: usize = 10;

/// What stays together on one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShardBy {
    /// An object, with the triggers of its children and its finalizer.
    Object,
    /// The objects of a namespace. A cluster-scoped object counts as the namespace of its name.
    Namespace,
    /// The objects of a cluster. With [`share_of`](super::Sharding::share_of), no other replica caches them.
    Cluster,
}

/// What replicas must agree on to work at the same time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) by: ShardBy,
    pub(crate) buckets: u16,
}

impl Layout {
    /// The identity under which the replicas of this layout hold the election's Lease.
    pub(super) fn holder(self) -> String {
        let by = match self.by {
            ShardBy::Object => "object",
            ShardBy::Namespace => "namespace",
            ShardBy::Cluster => "cluster",
        };
        format!("sharded-by-{by}-into-{}", self.buckets)
    }

    pub(crate) fn bucket_of(self, cluster: &Cluster, (namespace, name): ObjectKey<'_>) -> u16 {
        let cluster = cluster.unqualified_name();
        self.bucket_of_text(&match self.by {
            ShardBy::Object => format!("{cluster}/{}/{name}", namespace.unwrap_or_default()),
            ShardBy::Namespace => format!("{cluster}/{}", namespace.unwrap_or(name)),
            ShardBy::Cluster => cluster.to_owned(),
        })
    }

    /// The one bucket of all that is in a cluster, if there is one. The name has no provider's prefix.
    pub(crate) fn bucket_of_cluster(self, name: &str) -> Option<u16> {
        (self.by == ShardBy::Cluster).then(|| self.bucket_of_text(name))
    }

    fn bucket_of_text(self, text: &str) -> u16 {
        // A layout without buckets is never run, but controllers may have been given it.
        let remainder = hash(text) % u64::from(self.buckets.max(1));
        // It is below `self.buckets`, so this cast cannot truncate.
        remainder as u16
    }

    pub(super) fn all_buckets(self) -> impl Iterator<Item = Bucket> {
        [Bucket::Leader].into_iter().chain((0..self.buckets).map(Bucket::Objects))
    }
}

/// The first eight bytes of the SHA-256, as a big-endian number.
fn hash(text: &str) -> u64 {
    digest(&SHA256, text.as_bytes()).as_ref()[..8].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// Work that one replica holds at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Bucket {
    /// The controllers and tasks that are not sharded.
    Leader,
    Objects(u16),
}

/// Identifies one membership of one replica, and is never used for another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MemberId(String);

impl MemberId {
    /// The identity goes in too, since replicas may have seeded their random numbers alike.
    pub(super) fn draw(identity: &str, rng: &mut fastrand::Rng) -> Self {
        let digits = format!("{:016x}", hash(identity) ^ rng.u64(..));
        Self(digits[..MEMBER_ID_DIGITS].to_owned())
    }

    /// What the member writes into its Leases as `holderIdentity`.
    pub(super) fn holder(&self, identity: &str) -> String {
        format!("{identity}_{}", self.0)
    }

    pub(super) fn of_holder(holder: &str) -> Option<Self> {
        Self::parse(holder.rsplit_once('_')?.1)
    }

    fn parse(text: &str) -> Option<Self> {
        let is_valid = text.len() == MEMBER_ID_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_valid.then(|| Self(text.to_owned()))
    }
}

/// One of the Leases of a group of replicas.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LeaseId {
    /// The election's own.
    Group,
    Member(MemberId),
    Bucket(Bucket),
}

impl LeaseId {
    /// `group` is the name of the election's Lease.
    pub(super) fn name(&self, group: &str) -> String {
        match self {
            Self::Group => group.to_owned(),
            Self::Member(MemberId(id)) => format!("{group}-member-{id}"),
            Self::Bucket(Bucket::Leader) => format!("{group}-bucket-leader"),
            Self::Bucket(Bucket::Objects(number)) => format!("{group}-bucket-{number}"),
        }
    }

    /// `None` for a Lease that is someone else's.
    pub(super) fn parse(name: &str, group: &str) -> Option<Self> {
        let id = match name.strip_prefix(group)? {
            "" => Self::Group,
            "-bucket-leader" => Self::Bucket(Bucket::Leader),
            rest => match rest.strip_prefix("-member-") {
                Some(id) => Self::Member(MemberId::parse(id)?),
                None => Self::Bucket(Bucket::Objects(rest.strip_prefix("-bucket-")?.parse().ok()?)),
            },
        };
        // A number can be written in several ways.
        (id.name(group) == name).then_some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers come from `sha256sum`.
    #[test]
    fn the_hash_and_the_names_are_frozen() {
        let (alone, paris) = (Cluster::standalone(None), Cluster::unconnected("spokes", "paris"));
        for (by, cluster, names, bucket) in [
            (ShardBy::Object, &alone, (Some("shop"), "db"), 482),
            (ShardBy::Object, &paris, (None, "db"), 639),
            (ShardBy::Namespace, &paris, (Some("shop"), "db"), 279),
            (ShardBy::Namespace, &paris, (None, "shop"), 279),
            (ShardBy::Cluster, &paris, (Some("shop"), "db"), 844),
        ] {
            assert_eq!(Layout { by, buckets: 1000 }.bucket_of(cluster, names), bucket, "{by:?} {names:?}");
        }
        assert_eq!(Layout { by: ShardBy::Namespace, buckets: 64 }.holder(), "sharded-by-namespace-into-64");
        for name in ["ops", "ops-bucket-7", "ops-bucket-leader", "ops-member-00ff00ff00"] {
            assert_eq!(LeaseId::parse(name, "ops").unwrap().name("ops"), name);
        }
        for name in
            ["op", "ops-2", "ops-bucket-07", "ops-bucket-70000", "ops-member-x", "ops-bucket-1-bucket-1"]
        {
            assert_eq!(LeaseId::parse(name, "ops"), None, "{name}");
        }
    }

    #[test]
    fn names_that_differ_only_in_a_number_are_spread() {
        let (layout, mut sizes) = (Layout { by: ShardBy::Cluster, buckets: 8 }, [0; 8]);
        for number in 0..1000 {
            sizes[usize::from(layout.bucket_of_text(&format!("team-{number:03}")))] += 1;
        }
        assert!(sizes.iter().all(|size| (95..155).contains(size)), "{sizes:?}");
    }
}
