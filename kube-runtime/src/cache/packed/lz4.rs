//! Compresses small texts against a dictionary, as LZ4 blocks.
//!
//! `lz4_flex` reads them. It does not write them, because it indexes the dictionary anew for each text, which takes
//! far longer than compressing one. zstd can keep an index, and its frames of pods are a tenth smaller, but they take
//! nearly three times as long.

const MIN_MATCH: usize = 4;
const MAX_DISTANCE: usize = u16::MAX as usize;
/// The format wants a block to end with this many bytes that are not copied.
const LAST_LITERALS: usize = 5;
/// The most that a length in a token can say.
const NIBBLE: usize = 15;
const MAX_TABLE_SLOTS: usize = 8 << 10;

/// The text of a dictionary or a sibling, which blocks can copy from, with its match table. It may be empty.
#[derive(Default)]
pub(super) struct IndexedText {
    text: Box<[u8]>,
    table: MatchTable,
}

/// LZ4's hash table: the offset at which some bytes were last seen. An offset is only a hint, since hashes collide and
/// only its low 16 bits are kept.
#[derive(Default)]
pub(super) struct MatchTable(Vec<u16>);

impl MatchTable {
    fn reset(&mut self, text_len: usize) {
        self.0.clear();
        self.0.resize((text_len / 4).next_power_of_two().min(MAX_TABLE_SLOTS), 0);
    }

    fn slot(&self, word: u64) -> usize {
        // Six bytes tell more of JSON's keys apart than four.
        ((word << 16).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize & self.0.len().wrapping_sub(1)
    }
}

#[derive(Clone, Copy)]
struct Match {
    length: usize,
    distance: usize,
}

impl IndexedText {
    pub(super) fn new(text: Box<[u8]>) -> Self {
        let mut table = MatchTable::default();
        table.reset(text.len());
        for (at, word) in text.array_windows().enumerate() {
            let slot = table.slot(u64::from_le_bytes(*word));
            table.0[slot] = at as u16;
        }
        Self { text, table }
    }

    pub(super) fn text(&self) -> &[u8] {
        &self.text
    }

    pub(super) fn len(&self) -> usize {
        self.text.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Appends the block of `input` to `out`. `seen` is scratch space.
    pub(super) fn compress(&self, input: &[u8], seen: &mut MatchTable, out: &mut Vec<u8>) {
        seen.reset(input.len());
        let body = &input[..input.len().saturating_sub(LAST_LITERALS)];
        let mut written = 0;
        while let Some((at, source, place, distance)) = self.search(body, written, seen) {
            let start = at - common_suffix(&source[..place], &body[written..at]);
            let end = at + common_prefix(&source[place..], &body[at..]);
            write_sequence(&input[written..start], Some(Match { length: end - start, distance }), out);
            written = end;
        }
        write_sequence(&input[written..], None, out);
    }

    /// The next place in `body` whose bytes came before: that place, their text, their place in it, and the distance.
    #[inline(always)]
    fn search<'a>(
        &'a self,
        body: &'a [u8],
        from: usize,
        seen: &mut MatchTable,
    ) -> Option<(usize, &'a [u8], usize, usize)> {
        let mut at = from;
        loop {
            let ahead = body.get(at..)?.first_chunk::<8>()?;
            let word = u64::from_le_bytes(*ahead);
            let recurs = |text: &[u8], place: usize| {
                text.get(place..).and_then(<[u8]>::first_chunk::<MIN_MATCH>) == ahead.first_chunk()
            };
            let slot = seen.slot(word);
            let back = usize::from((at as u16).wrapping_sub(std::mem::replace(&mut seen.0[slot], at as u16)));
            if recurs(body, at.wrapping_sub(back)) && back > 0 {
                return Some((at, body, at - back, back));
            }
            let place = self.table.0.get(self.table.slot(word)).map_or(0, |place| usize::from(*place));
            let distance = at + self.len() - place;
            if recurs(&self.text, place) && distance <= MAX_DISTANCE {
                return Some((at, &self.text, place, distance));
            }
            // A match is followed backwards too, so little is lost by striding, and random data passes quickly.
            at += 2 + (at - from) / 32;
        }
    }
}

/// Fills `out`, which is as long as the block's text. `source` is the text that the block was compressed against.
pub(super) fn decompress(block: &[u8], source: &[u8], out: &mut [u8]) -> Option<()> {
    let length = lz4_flex::block::decompress_into_with_dict(block, out, source).ok()?;
    (length == out.len()).then_some(())
}

fn common_prefix(left: &[u8], right: &[u8]) -> usize {
    let mut length = 0;
    for (left, right) in left.as_chunks().0.iter().zip(right.as_chunks().0) {
        let difference = u64::from_le_bytes(*left) ^ u64::from_le_bytes(*right);
        if difference != 0 {
            return length + difference.trailing_zeros() as usize / 8;
        }
        length += 8;
    }
    length + left[length..].iter().zip(&right[length..]).take_while(|(left, right)| left == right).count()
}

fn common_suffix(left: &[u8], right: &[u8]) -> usize {
    left.iter().rev().zip(right.iter().rev()).take_while(|(left, right)| left == right).count()
}

/// Bytes as they are, and then a copy, unless this ends the block.
fn write_sequence(literals: &[u8], copy: Option<Match>, out: &mut Vec<u8>) {
    let copied = copy.map_or(0, |copy| copy.length - MIN_MATCH);
    out.push((literals.len().min(NIBBLE) << 4 | copied.min(NIBBLE)) as u8);
    write_excess(literals.len(), out);
    out.extend_from_slice(literals);
    if let Some(copy) = copy {
        out.extend_from_slice(&(copy.distance as u16).to_le_bytes());
        write_excess(copied, out);
    }
}

/// The part of a length that its token has no room for.
fn write_excess(length: usize, out: &mut Vec<u8>) {
    let Some(mut excess) = length.checked_sub(NIBBLE) else { return };
    while excess >= 255 {
        out.push(255);
        excess -= 255;
    }
    out.push(excess as u8);
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// Pieces that recur, of lengths around those at which the format changes. The longest is out of a copy's reach.
    fn text(pieces: usize) -> impl Strategy<Value = Vec<u8>> {
        let length = prop_oneof![60 => 0..24_usize, 30 => 250..290_usize, 1 => 65_500..65_560_usize];
        let piece = (0..6_u64, length).prop_map(|(seed, length)| {
            let mut bytes = vec![0; length];
            if seed > 0 {
                fastrand::Rng::with_seed(seed).fill(&mut bytes);
            }
            bytes
        });
        vec(piece, 0..pieces).prop_map(|pieces| pieces.concat())
    }

    fn block(dictionary: &IndexedText, input: &[u8]) -> Vec<u8> {
        let mut block = Vec::new();
        dictionary.compress(input, &mut MatchTable::default(), &mut block);
        block
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(4),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_text_comes_back_and_none_grows_much(dictionary in text(4), input in text(12)) {
            let dictionary = IndexedText::new(dictionary.into());
            let (block, mut output) = (block(&dictionary, &input), vec![1; input.len()]);
            prop_assert!(decompress(&block, dictionary.text(), &mut output).is_some());
            prop_assert!(output == input);
            prop_assert!(block.len() <= input.len() + input.len() / 255 + 16);
        }
    }

    #[test]
    fn it_copies_from_the_dictionary_and_from_earlier_in_the_text() {
        let mut noise = [0; 1000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        assert!(block(&IndexedText::new(noise.into()), &noise).len() < 50);
        assert!(block(&IndexedText::default(), &noise.repeat(100)).len() < 1500);
    }
}
