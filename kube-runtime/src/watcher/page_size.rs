//! How many objects to ask for in each page of a list.
//!
//! A server's work for one page grows with the whole collection, so many small pages are slow for both sides. But a
//! page of large objects must stay small, and only its duration says how large they are: the server may have read far
//! more than it sent.
//!
//! A server answers the first page from its cache. Later ones often come from etcd, as whole objects, and take several
//! times as long. Metadata is small whatever the object, so such a list starts at the largest size.

use std::time::Duration;

use tokio::time::Instant;

pub(super) const DEFAULT: u32 = 500;
const LARGEST: u32 = 10_000;
const MAX_GROWTH: u32 = 4;
/// How long a page should take, from its request until its last object has been handled.
const TARGET: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct PageSize {
    configured: Option<u32>,
    first: u32,
    /// The size of the latest page, and when it was asked for.
    latest: Option<(u32, Instant)>,
}

impl PageSize {
    pub(super) fn new(configured: Option<u32>, is_metadata: bool) -> Self {
        let first = if is_metadata { LARGEST } else { DEFAULT };
        Self { configured: configured.filter(|size| *size > 0), first, latest: None }
    }

    /// The size of a page that is asked for now. Only the default adapts.
    pub(super) fn next(&mut self, is_first: bool, now: Instant) -> Option<u32> {
        if self.configured != Some(DEFAULT) {
            return self.configured;
        }
        let size = self.latest.filter(|_| !is_first).map_or(self.first, |(size, asked)| {
            let fitting = (TARGET * size).div_duration_f64(now - asked) as u32;
            fitting.clamp(DEFAULT, (MAX_GROWTH * size).min(LARGEST))
        });
        self.latest = Some((size, now));
        Some(size)
    }

    /// A page failed, perhaps for its size.
    pub(super) fn reset(&mut self) {
        (self.first, self.latest) = (DEFAULT, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of the pages of one list, given how many milliseconds each takes.
    fn sizes(configured: Option<u32>, durations: &[u64]) -> Vec<Option<u32>> {
        let (mut size, mut now) = (PageSize::new(configured, false), Instant::now());
        let pages = durations.iter().enumerate().map(|(page, millis)| {
            let next = size.next(page == 0, now);
            now += Duration::from_millis(*millis);
            next
        });
        pages.collect()
    }

    #[test]
    fn the_default_grows_while_pages_are_quick_and_shrinks_when_they_are_slow() {
        let expected = [500, 2000, 8000, 10_000, 5000, 500, 500, 625];
        assert_eq!(sizes(Some(DEFAULT), &[0, 50, 200, 2000, 60_000, 1500, 800, 0]), expected.map(Some));
    }

    #[test]
    fn metadata_starts_large_until_a_page_has_failed() {
        let (mut size, now) = (PageSize::new(Some(DEFAULT), true), Instant::now());
        assert_eq!(size.next(true, now), Some(LARGEST));
        size.reset();
        assert_eq!(size.next(true, now), Some(DEFAULT));
        assert_eq!(PageSize::new(Some(7), true).next(true, now), Some(7));
    }

    #[test]
    fn any_other_size_is_exact() {
        assert_eq!(sizes(Some(499), &[1, 9000, 1]), [Some(499); 3]);
        assert_eq!([sizes(None, &[1, 1]), sizes(Some(0), &[1, 1])], [[None; 2]; 2]);
    }

    #[test]
    fn a_new_list_or_a_fault_starts_small() {
        let (mut size, now) = (PageSize::new(Some(DEFAULT), false), Instant::now());
        assert_eq!(
            [true, false, true, false].map(|is_first| size.next(is_first, now)),
            [500, 2000, 500, 2000].map(Some)
        );
        size.reset();
        assert_eq!(size.next(false, now), Some(DEFAULT));
    }
}
