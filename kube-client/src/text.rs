//! Small text files, in the encodings that editors and shells save them in.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

/// The largest kubeconfig, certificate or token file.
pub(crate) const MAX_FILE_BYTES: usize = 16 << 20;

/// Reads a text file of at most [`MAX_FILE_BYTES`].
pub(crate) fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    decode(&bytes)
}

/// Decodes UTF-8, or UTF-16 that starts with a byte order mark. The mark is dropped.
pub(crate) fn decode(bytes: &[u8]) -> io::Result<String> {
    let invalid = |reason: String| io::Error::new(io::ErrorKind::InvalidData, reason);
    if bytes.len() > MAX_FILE_BYTES {
        return Err(invalid(format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
        text.ok().filter(|_| rest.is_empty()).ok_or_else(|| invalid("invalid UTF-16".into()))
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(str::to_owned).map_err(|error| {
            let line = 1 + rest[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            invalid(format!("line {line} is not UTF-8; save the file as UTF-8"))
        })?,
    };
    if text.contains('\0') {
        return Err(invalid("holds NUL characters; save the file as UTF-8".into()));
    }
    Ok(text)
}

/// Decodes base64 that may be wrapped over lines. There is no error to show, as it would quote a key.
pub(crate) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let joined: String = text.split_ascii_whitespace().collect();
    GeneralPurpose::new(&alphabet::STANDARD, LENIENT).decode(joined).ok()
}
