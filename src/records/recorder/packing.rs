//! Packs JSON against the JSON before it. Between two snapshots the text hardly changes, and every counter a little.
//! So the digits are taken out and stored as differences, and zstd gets the earlier text as its prefix.

use std::io::{Read, Write};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

use super::frame::MOST_BYTES;

/// Stands for a number. JSON never holds this byte.
const SLOT: u8 = 0;
const DIGITS: usize = 18;
const LEVEL: i32 = 6;

/// JSON split into its text and its numbers. A chunk's first snapshot is packed against the empty default.
#[derive(Default)]
pub struct Parts {
    text: Vec<u8>,
    numbers: Vec<i64>,
}

impl Parts {
    pub fn of(value: &impl Serialize) -> Result<Self> {
        let json = serde_json::to_vec(value)?;
        let mut parts = Self::default();
        for run in json.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            if !run[0].is_ascii_digit() {
                parts.text.extend(run);
                continue;
            }
            for digits in run.chunks(DIGITS) {
                // Leading zeros stay in the text, so that 0.05 has as many numbers as 0.15 and later ones line up.
                parts.text.extend(digits[..digits.len() - 1].iter().take_while(|digit| **digit == b'0'));
                parts.text.push(SLOT);
                parts.numbers.push(digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')));
            }
        }
        Ok(parts)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let mut json = Vec::with_capacity(self.text.len() * 2);
        let mut numbers = self.numbers.iter();
        for piece in self.text.split(|byte| *byte == SLOT) {
            json.extend(piece);
            numbers.next().map(|number| write!(json, "{number}")).transpose()?;
        }
        Ok(serde_json::from_slice(&json)?)
    }

    fn number(&self, index: usize) -> i64 {
        self.numbers.get(index).copied().unwrap_or(0)
    }

    pub fn pack(&self, earlier: &Self) -> Result<Vec<u8>> {
        let change = |(index, number): (usize, &i64)| number.wrapping_sub(earlier.number(index));
        let changes: Vec<i64> = self.numbers.iter().enumerate().map(change).collect();
        let plain = postcard::to_allocvec(&(&self.text, changes))?;
        Ok(zstd::bulk::Compressor::new(LEVEL)?.compress_with_prefix(&plain, &earlier.text)?)
    }

    pub fn unpack(packed: &[u8], earlier: &Self) -> Result<Self> {
        let mut plain = Vec::new();
        zstd::Decoder::with_ref_prefix(packed, &earlier.text)?.take(MOST_BYTES as u64).read_to_end(&mut plain)?;
        Self::from_plain(&plain, earlier)
    }

    pub fn from_plain(plain: &[u8], earlier: &Self) -> Result<Self> {
        let (text, changes): (&[u8], Vec<i64>) = postcard::from_bytes(plain).context("it does not unpack")?;
        let number = |(index, change): (usize, i64)| change.wrapping_add(earlier.number(index));
        Ok(Self { text: text.into(), numbers: changes.into_iter().enumerate().map(number).collect() })
    }
}
