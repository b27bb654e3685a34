//! The primitive types that header values, properties and AMQP methods are made of.
//! Integers are big-endian. Reading borrows from the input and checks every claimed length.

use bytes::BufMut;

/// A short string's length is one byte.
const SHORT_STRING_MAX: usize = u8::MAX as usize;

/// Why bytes are not what they claim to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the data ends inside a field")]
    Truncated,
    #[error("there are bytes after the last field")]
    TrailingBytes,
    #[error("unknown field type {0:#04x}")]
    UnknownFieldType(u8),
    #[error("tables and arrays are nested too deeply")]
    TooDeep,
    #[error("unknown property flags")]
    UnknownProperty,
}

/// A cursor over untrusted bytes.
pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(input: &'a [u8]) -> Self {
        Self(input)
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn finish(self) -> Result<(), DecodeError> {
        match self.0 {
            [] => Ok(()),
            _ => Err(DecodeError::TrailingBytes),
        }
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, DecodeError> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, DecodeError> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, DecodeError> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, DecodeError> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn short_string(&mut self) -> Result<&'a [u8], DecodeError> {
        let length = self.u8()?;
        self.take(length.into())
    }

    #[inline]
    pub fn long_string(&mut self) -> Result<&'a [u8], DecodeError> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        self.0.split_off(..length).ok_or(DecodeError::Truncated)
    }
}

/// The start of `text` that fits a short string, cut between UTF-8 characters.
#[inline]
pub(crate) fn shorten(text: &[u8]) -> &[u8] {
    if text.len() <= SHORT_STRING_MAX {
        return text;
    }

    // A character has at most three continuation bytes. Text with more is not UTF-8.
    let end = (SHORT_STRING_MAX - 3..=SHORT_STRING_MAX)
        .rfind(|&index| text[index] & 0xC0 != 0x80)
        .unwrap_or(SHORT_STRING_MAX);
    &text[..end]
}

#[inline]
pub(crate) fn put_short_string(output: &mut impl BufMut, text: &[u8]) {
    let text = shorten(text);
    output.put_u8(text.len() as u8);
    output.put_slice(text);
}

#[inline]
pub(crate) fn put_long_string(output: &mut impl BufMut, text: &[u8]) {
    output.put_u32(text.len() as u32);
    output.put_slice(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters() {
        for padding in 0..4 {
            let text = "a".repeat(padding) + &"🐇".repeat(70);
            let short = str::from_utf8(shorten(text.as_bytes())).unwrap();

            assert!((252..=255).contains(&short.len()));
        }
    }

    #[test]
    fn long_binary_text_is_cut_at_the_limit() {
        assert_eq!(shorten(&[0x80; 300]).len(), 255);
    }
}
