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
    decode(&read_bytes(path)?)
}

/// Reads a file of at most [`MAX_FILE_BYTES`].
pub(crate) fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_size(&bytes)?;
    Ok(bytes)
}

fn check_size(bytes: &[u8]) -> io::Result<()> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(invalid(format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(())
}

fn invalid(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

/// Decodes UTF-8, or UTF-16 that starts with a byte order mark. The mark is dropped.
pub(crate) fn decode(bytes: &[u8]) -> io::Result<String> {
    check_size(bytes)?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let valid_start = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = valid_start.split('\n').count();
        return Err(invalid(format!("line {line} is not {}; save the file as UTF-8", encoding.name())));
    }
    Ok(text.into_owned())
}

/// Decodes base64 that may be wrapped over lines. The decoder's error is dropped, as it would quote a key.
pub(crate) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let joined: String = text.split_ascii_whitespace().collect();
    GeneralPurpose::new(&alphabet::STANDARD, LENIENT).decode(joined).ok()
}
