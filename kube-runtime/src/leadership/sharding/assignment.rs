//! Which member should hold each bucket.
//!
//! Each member works this out from the Leases, so no one has to coordinate. Shares differ by at most one bucket, and a
//! bucket moves only from a member that has too many. A hash of buckets to members would need no knowledge of the
//! holders, but its shares are uneven, and the largest share sets the pace.
//!
//! The result stays the same while members act on it, in any order. So members whose views differ only by such steps
//! agree. Members that disagree lose a conflict or give a bucket back: safety never depends on this.

use std::iter::repeat_n;

/// Members are numbered from 0, in an order that all agree on. `holders` has each bucket's holder, if that is one of
/// them. The result has each bucket's due holder, and is empty if there are no members.
pub(super) fn assign(holders: &[Option<usize>], members: usize) -> Vec<usize> {
    let mut room = quotas(holders, members);
    let mut keep = |holder: &Option<usize>| {
        let member = holder.filter(|member| room[*member] > 0)?;
        room[member] -= 1;
        Some(member)
    };
    let kept: Vec<Option<usize>> = holders.iter().map(&mut keep).collect();
    let mut takers = room.into_iter().enumerate().flat_map(|(member, room)| repeat_n(member, room));
    kept.into_iter().filter_map(|keeper| keeper.or_else(|| takers.next())).collect()
}

/// How many buckets each member should hold. Those that do not divide evenly stay where they are, if they can.
fn quotas(holders: &[Option<usize>], members: usize) -> Vec<usize> {
    let Some(even_share) = holders.len().checked_div(members) else { return Vec::new() };
    let mut held = vec![0; members];
    holders.iter().flatten().for_each(|member| held[*member] += 1);

    let mut ranking: Vec<usize> = (0..members).collect();
    ranking.sort_by_key(|member| held[*member] <= even_share);
    let mut quotas = vec![even_share; members];
    ranking[..holders.len() % members].iter().for_each(|member| quotas[*member] += 1);
    quotas
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(buckets: usize, members: usize) -> Vec<Option<usize>> {
        assign(&vec![None; buckets], members).into_iter().map(Some).collect()
    }

    fn moves(holders: &[Option<usize>], members: usize) -> usize {
        holders.iter().zip(assign(holders, members)).filter(|(holder, due)| **holder != Some(*due)).count()
    }

    #[test]
    fn a_join_or_a_leave_moves_only_the_share_of_that_member() {
        for (buckets, members) in [1, 7, 64, 1024].into_iter().flat_map(|it| (1..50).map(move |n| (it, n))) {
            // The member in question comes first in the order, so all others are numbered anew.
            let joined: Vec<_> =
                settled(buckets, members).iter().map(|holder| holder.map(|it| it + 1)).collect();
            assert_eq!(moves(&joined, members + 1), buckets / (members + 1));
            let left: Vec<_> =
                settled(buckets, members + 1).iter().map(|holder| (*holder)?.checked_sub(1)).collect();
            assert_eq!(moves(&left, members), buckets.div_ceil(members + 1));
        }
    }

    #[test]
    fn shares_are_even_and_no_step_towards_them_changes_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (buckets, members) = (rng.usize(1..100), rng.usize(1..=50));
            let present = rng.usize(1..=members);
            let mut holders: Vec<_> =
                (0..buckets).map(|_| rng.bool().then(|| rng.usize(..present))).collect();
            let due = assign(&holders, members);
            for member in 0..members {
                let share = due.iter().filter(|it| **it == member).count();
                assert!((buckets / members..=buckets.div_ceil(members)).contains(&share));
            }
            while let Some(bucket) =
                rng.choice(Vec::from_iter((0..buckets).filter(|it| holders[*it] != Some(due[*it]))))
            {
                let is_free = holders[bucket].is_none();
                holders[bucket] = is_free.then_some(due[bucket]);
                assert_eq!(assign(&holders, members), due);
            }
        }
        assert_eq!(assign(&[None; 3], 0), [0; 0]);
    }
}
