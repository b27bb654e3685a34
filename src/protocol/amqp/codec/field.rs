//! Reads and writes the fields of a method. Neighbouring bits share one octet, lowest bit first.
//! Each field type has a function of its name on both sides, which the method table relies on.

use crate::message::wire::{Reader, put_long_string, put_short_string};
use crate::message::{DecodeError, Table};

pub(super) struct FieldReader<'a> {
    reader: Reader<'a>,
    bits: u8,
    /// The next bit within `bits`, or zero if the last field was not a bit.
    mask: u8,
}

impl<'a> FieldReader<'a> {
    #[inline(always)]
    pub fn new(input: &'a [u8]) -> Self {
        Self {
            reader: Reader::new(input),
            bits: 0,
            mask: 0,
        }
    }

    #[inline(always)]
    pub fn finish(self) -> Result<(), DecodeError> {
        self.reader.finish()
    }

    #[inline(always)]
    pub fn bit(&mut self) -> Result<bool, DecodeError> {
        if self.mask == 0 {
            self.bits = self.reader.u8()?;
            self.mask = 1;
        }

        let bit = self.bits & self.mask != 0;
        self.mask <<= 1;
        Ok(bit)
    }

    #[inline(always)]
    pub fn u8(&mut self) -> Result<u8, DecodeError> {
        self.aligned().u8()
    }

    #[inline(always)]
    pub fn u16(&mut self) -> Result<u16, DecodeError> {
        self.aligned().u16()
    }

    #[inline(always)]
    pub fn u32(&mut self) -> Result<u32, DecodeError> {
        self.aligned().u32()
    }

    #[inline(always)]
    pub fn u64(&mut self) -> Result<u64, DecodeError> {
        self.aligned().u64()
    }

    #[inline(always)]
    pub fn short_string(&mut self) -> Result<&'a [u8], DecodeError> {
        self.aligned().short_string()
    }

    #[inline(always)]
    pub fn long_string(&mut self) -> Result<&'a [u8], DecodeError> {
        self.aligned().long_string()
    }

    #[inline(always)]
    pub fn table(&mut self) -> Result<Table, DecodeError> {
        Table::decode(self.long_string()?)
    }

    #[inline(always)]
    fn aligned(&mut self) -> &mut Reader<'a> {
        self.mask = 0;
        &mut self.reader
    }
}

pub(super) struct FieldWriter<'a> {
    output: &'a mut Vec<u8>,
    /// The next bit within the last octet, or zero if the last field was not a bit.
    mask: u8,
}

impl<'a> FieldWriter<'a> {
    #[inline(always)]
    pub fn new(output: &'a mut Vec<u8>) -> Self {
        Self { output, mask: 0 }
    }

    #[inline(always)]
    pub fn bit(&mut self, bit: &bool) {
        if self.mask == 0 {
            self.output.push(0);
            self.mask = 1;
        }

        if let Some(bits) = self.output.last_mut() {
            *bits |= self.mask * u8::from(*bit);
        }
        self.mask <<= 1;
    }

    #[inline(always)]
    pub fn u8(&mut self, number: &u8) {
        self.aligned().push(*number);
    }

    #[inline(always)]
    pub fn u16(&mut self, number: &u16) {
        self.aligned().extend_from_slice(&number.to_be_bytes());
    }

    #[inline(always)]
    pub fn u32(&mut self, number: &u32) {
        self.aligned().extend_from_slice(&number.to_be_bytes());
    }

    #[inline(always)]
    pub fn u64(&mut self, number: &u64) {
        self.aligned().extend_from_slice(&number.to_be_bytes());
    }

    #[inline(always)]
    pub fn short_string(&mut self, text: &[u8]) {
        put_short_string(self.aligned(), text);
    }

    pub fn long_string(&mut self, text: &[u8]) {
        put_long_string(self.aligned(), text);
    }

    pub fn table(&mut self, table: &Table) {
        self.long_string(&table.to_vec());
    }

    #[inline(always)]
    fn aligned(&mut self) -> &mut Vec<u8> {
        self.mask = 0;
        self.output
    }
}
