/// A snapshot of one replica's part in a [`Sharding`](super::Sharding), for metrics and health checks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShardingStatus {
    /// The name of the election's Lease, with which the names of all others begin.
    pub lease_name: String,
    /// The number of buckets.
    pub buckets: u16,
    /// How many of them this replica may reconcile now.
    pub owned: u16,
    /// How often it has begun to own a bucket, so far.
    pub acquisitions: u64,
    /// The replicas that have a Lease, dead ones included until theirs expires.
    pub members: usize,
    /// Whether this replica runs the controllers and tasks that are not sharded.
    pub is_leader: bool,
    /// The holder of the election's Lease, while that keeps this replica from working: an elected replica, or
    /// replicas that shard in another way.
    pub blocked_by: Option<String>,
    /// Why the Leases cannot be read or written, if they cannot.
    pub error: Option<String>,
}
