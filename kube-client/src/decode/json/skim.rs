//! Passes over nested JSON a block at a time, with one bit for each byte in place of a branch for each token.

use wide::u8x64;

const BLOCK: usize = u64::BITS as usize;

/// A position between two bytes, never inside an escape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Cursor {
    pub(super) at: usize,
    pub(super) depth: usize,
    /// The greatest depth so far.
    pub(super) deepest: usize,
    pub(super) in_string: bool,
}

/// Goes at most as far as the bracket that would leave `floor`. It also stops short of the last partial block, of a
/// backslash outside a string, and in a string so long that searching for its end is faster.
pub(super) fn skim(input: &[u8], mut cursor: Cursor, floor: usize) -> Cursor {
    while let Some(block) = input.get(cursor.at..).and_then(<[u8]>::first_chunk) {
        let block = u8x64::from_array(*block);
        let escapes = escape_starts(bits(block, b'\\'));
        let quotes = bits(block, b'"') & !(escapes << 1);
        let inside = running_parity(quotes ^ u64::from(cursor.in_string));
        if escapes & !inside != 0 {
            break;
        }
        // Square brackets differ from curly ones in one bit.
        let curly = block | u8x64::splat(0x20);
        let opening = bits(curly, b'{') & !inside;
        let mut brackets = opening | bits(curly, b'}') & !inside;
        while brackets != 0 {
            let offset = brackets.trailing_zeros();
            let depth = cursor.depth + 2 * (opening >> offset & 1) as usize - 1;
            if depth < floor {
                return Cursor { at: cursor.at + offset as usize, in_string: false, ..cursor };
            }
            (cursor.depth, cursor.deepest) = (depth, cursor.deepest.max(depth));
            brackets &= brackets - 1;
        }
        // An escape that begins in the last byte is left to the next block.
        cursor.at += BLOCK - (escapes >> (BLOCK - 1)) as usize;
        cursor.in_string = inside >> (BLOCK - 1) != 0;
        if cursor.in_string && quotes | escapes == 0 {
            break;
        }
    }
    cursor
}

/// One bit for each byte of `block` that is `byte`.
#[inline(always)]
fn bits(block: u8x64, byte: u8) -> u64 {
    block.simd_eq(u8x64::splat(byte)).to_bitmask()
}

/// The backslashes that are not escaped themselves.
fn escape_starts(mut backslashes: u64) -> u64 {
    let mut starts = 0;
    while backslashes != 0 {
        let first = backslashes & backslashes.wrapping_neg();
        starts |= first;
        backslashes &= !(first | first << 1);
    }
    starts
}

/// Sets each bit that has an odd number of set bits at or below it.
fn running_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    /// Every position that a reader of single bytes passes before it leaves `floor`.
    fn walk(input: &[u8], mut cursor: Cursor, floor: usize) -> Vec<Cursor> {
        let mut cursors = Vec::new();
        while cursor.depth >= floor && cursor.at <= input.len() {
            cursors.push(cursor);
            match (input.get(cursor.at), cursor.in_string) {
                (Some(b'"'), _) => cursor.in_string ^= true,
                (Some(b'\\'), true) => cursor.at += 1,
                (Some(b'{' | b'['), false) => cursor.depth += 1,
                (Some(b'}' | b']'), false) => cursor.depth -= 1,
                _ => {}
            }
            cursor.at += 1;
            cursor.deepest = cursor.deepest.max(cursor.depth);
        }
        cursors
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_agrees_with_a_reader_of_single_bytes(
            tokens in vec(select(&["{", "[", "]", "}", "ü;=", r#""{""#, r#""\"]""#, r#""\\""#, r#""\\\"}""#][..]), 0..150),
            damage in vec((0..400_usize, select(&b"\"\\"[..])), 0..2),
            depth in 2..12_usize,
        ) {
            let mut input = tokens.concat().into_bytes();
            let is_intact = damage.is_empty();
            for (at, byte) in damage {
                input.insert(at.min(input.len()), byte);
            }
            let start = Cursor { at: 0, depth, deepest: depth, in_string: false };
            let (cursors, end) = (walk(&input, start, 2), skim(&input, start, 2));
            prop_assert!(cursors.contains(&end), "{end:?}");
            prop_assert!(!is_intact || cursors.last() == Some(&end) || input.len() - end.at < BLOCK);
        }
    }
}
